"""Starts the ranks of a run on this host, and sees that they end together."""

import contextlib
import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from algoperf import files
from algoperf.errors import REFUSALS, RankFailedError
from algoperf.processes import ports, system

_T = TypeVar("_T")
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_LAUNCHER = "ALGOPERF_LAUNCHER_PID"
_CHECKPOINT_GRACE_SEC = 600
_FAILURE_GRACE_SEC = 20
_REFUSED = 2


class Job(NamedTuple):
    workers: int
    """The number of ranks on this host."""
    hosts: int = 1
    host_rank: int = 0
    address: str = ports.LOOPBACK
    port: int | None = None
    """The port at which the ranks meet. By default, a free one is chosen."""


def launch(job: Job, arguments: Sequence[str]) -> int:
    """Runs Python with these arguments in each rank, and returns the exit status of the whole."""
    ranks = _start(job, arguments)
    received, deadline = 0, math.inf

    def pass_on(number: int, _: object) -> None:
        nonlocal received, deadline
        for process in ranks.values():
            process.send_signal(number)
        received = number
        if number != signal.SIGHUP:  # Under nohup, the ranks go on.
            deadline = min(deadline, time.monotonic() + _CHECKPOINT_GRACE_SEC)

    with contextlib.ExitStack() as scope:
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            scope.callback(signal.signal, number, signal.signal(number, pass_on) or signal.SIG_DFL)
        for process in ranks.values():
            scope.callback(process.wait)
            scope.callback(process.kill)
        first_failures: dict[int, int] = {}
        while time.monotonic() < deadline:
            codes = {rank: process.poll() for rank, process in ranks.items()}
            if not first_failures and any(codes.values()):
                first_failures = {rank: code for rank, code in codes.items() if code}
                deadline = time.monotonic() + _grace_sec(list(first_failures.values()))
            if None not in codes.values():
                return _status(first_failures, received)
            time.sleep(0.05)
    return _status(first_failures, received) if first_failures else 128 + received


def call(job: Job, function: Callable[..., _T], *arguments: Any) -> _T:
    """Calls an importable function in each rank, and returns what this host's first rank does.

    A refusal is raised again here. If a signal stops the ranks, `SystemExit` has their status.
    """
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "call").write_bytes(pickle.dumps((function, arguments)))
        status = launch(job, ["-c", f"from {__name__} import _answer; _answer()", folder])
        if status > 128:
            raise SystemExit(status)
        for refusal in sorted(Path(folder).glob("refusal.*")):
            raise pickle.loads(refusal.read_bytes())
        if status or not (value := Path(folder, "value.0")).exists():
            raise RankFailedError("A rank failed. Its error is shown above.")
        return pickle.loads(value.read_bytes())


def end_with_launcher() -> None:
    if launcher := os.environ.pop(_LAUNCHER, None):
        system.end_with(int(launcher))
    elif "TORCHELASTIC_RUN_ID" in os.environ:
        system.end_with(os.getppid())


def _start(job: Job, arguments: Sequence[str]) -> dict[int, subprocess.Popen[bytes]]:
    """Each rank learns its place from the same variables as under torchrun."""
    port = job.port or ports.free_port()
    if job.host_rank == 0:
        ports.require_free_port(port)
    defaults = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}  # A failed collective ends the rank.
    if job.workers > 1:
        defaults["OMP_NUM_THREADS"] = str(max(1, system.usable_cores() // job.workers))
    if job.address == ports.LOOPBACK:  # Otherwise gloo looks up the host's name.
        defaults["GLOO_SOCKET_IFNAME"] = ports.LOOPBACK_INTERFACE
    ranks = {}
    for local_rank in range(job.workers):
        rank = job.host_rank * job.workers + local_rank
        variables = {
            "RANK": str(rank),
            "GROUP_RANK": str(job.host_rank),
            "WORLD_SIZE": str(job.hosts * job.workers),
            "LOCAL_RANK": str(local_rank),
            "LOCAL_WORLD_SIZE": str(job.workers),
            "MASTER_ADDR": job.address,
            "MASTER_PORT": str(port),
            _LAUNCHER: str(os.getpid()),
        }
        ranks[rank] = system.start_python(arguments, {**defaults, **os.environ, **variables})
    return ranks


def _grace_sec(codes: list[int]) -> float:
    """How long the other ranks may take to end, once some have ended with these exit codes."""
    if _REFUSED in codes:
        return 0
    return _CHECKPOINT_GRACE_SEC if max(codes) > 128 else _FAILURE_GRACE_SEC


def _status(first_failures: dict[int, int], received: int) -> int:
    for rank, code in first_failures.items():
        if code < 0 and -code not in _SIGNALS:
            print(
                f"Error: Rank {rank} was ended by {signal.Signals(-code).name}. To go on, run "
                "again with --resume_last_run.",
                file=sys.stderr,
            )
            return 1
    codes = [128 + received if code == -received else code for code in first_failures.values()]
    return next((code for code in codes if code > 0), 1 if codes else 0)


def _answer() -> None:
    """A rank's side of `call`."""
    end_with_launcher()
    folder, local_rank = Path(sys.argv[1]), os.environ["LOCAL_RANK"]

    def reply(kind: str, content: object) -> None:
        with files.atomic_write(folder / f"{kind}.{local_rank}") as file:
            pickle.dump(content, file)

    function, arguments = pickle.loads((folder / "call").read_bytes())
    try:
        reply("value", function(*arguments))
    except REFUSALS as error:
        reply("refusal", error)
        os._exit(_REFUSED)  # An orderly exit would wait for ranks that are waiting for this one.
