"""Starts worker processes, and sees that they end together."""

import contextlib
import dataclasses
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence

from algoperf import engines
from algoperf.engines import placement
from algoperf.processes.system import end_with, usable_cores

GRACE_AFTER_SIGNAL_SEC = 600  # For the checkpoint.
_GRACE_SEC = 20
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_LAUNCHER = "ALGOPERF_LAUNCHER_PID"


@dataclasses.dataclass(frozen=True)
class Job:
    framework: str
    workers: int
    """On this host."""
    hosts: int
    host_rank: int
    address: str
    port: int
    timeout_sec: int | None


def end_with_launcher() -> None:
    if launcher := os.environ.pop(_LAUNCHER, None):
        end_with(int(launcher))
    elif "TORCHELASTIC_RUN_ID" in os.environ:
        end_with(os.getppid())


def launch(job: Job, arguments: Sequence[str]) -> int:
    """Runs Python with these arguments in each worker. Returns the exit status of the whole."""
    engines.select_framework(job.framework)
    if job.host_rank == 0:
        placement.require_free_port(job.port)
    defaults = {_LAUNCHER: str(os.getpid())}
    if job.workers > 1:
        defaults["OMP_NUM_THREADS"] = str(max(1, usable_cores() // job.workers))
    if job.address == placement.LOOPBACK:  # Otherwise gloo looks up the host's name.
        defaults["GLOO_SOCKET_IFNAME"] = placement.LOOPBACK_INTERFACE
    with _process_state_kept():
        os.environ.update(defaults | dict(os.environ))
        run_workers = _run_workers  # JAX's installation has no PyTorch, and so not that launcher.
        if job.framework == "pytorch":
            from algoperf.processes import pytorch_launcher

            if pytorch_launcher.WAITS_FOR_CHECKPOINTS:
                run_workers = pytorch_launcher.run_workers
        return _status(run_workers(job, ["-u", *arguments]))


@contextlib.contextmanager
def _process_state_kept() -> Iterator[None]:
    variables = dict(os.environ)
    handlers = {number: signal.getsignal(number) for number in (*_SIGNALS, signal.SIGQUIT)}
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(variables)
        for number, handler in handlers.items():
            if handler is not None and signal.getsignal(number) is not handler:
                signal.signal(number, handler)


def _run_workers(job: Job, arguments: Sequence[str]) -> dict[int, int]:
    def start(local_rank: int, rank: int) -> subprocess.Popen[bytes]:
        variables = {
            "RANK": rank,
            "WORLD_SIZE": job.hosts * job.workers,
            "LOCAL_RANK": local_rank,
            "LOCAL_WORLD_SIZE": job.workers,
            "MASTER_ADDR": job.address,
            "MASTER_PORT": job.port,
        }
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        # In a session of its own, or it would get a Ctrl-C twice.
        command = [sys.executable, *arguments]
        return subprocess.Popen(command, env=environment, start_new_session=True)

    def send(number: int, *_: object) -> None:
        for worker in workers.values():
            worker.send_signal(number)

    ranks = range(job.host_rank * job.workers, (job.host_rank + 1) * job.workers)
    workers = {rank: start(local_rank, rank) for local_rank, rank in enumerate(ranks)}
    for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
        signal.signal(number, send)
    while None in (codes := [worker.poll() for worker in workers.values()]) and not any(codes):
        time.sleep(0.1)
    failures = {rank: code for rank, code in zip(ranks, codes, strict=True) if code}
    grace = GRACE_AFTER_SIGNAL_SEC if max(failures.values(), default=0) > 128 else _GRACE_SEC
    deadline = time.monotonic() + (0 if 2 in failures.values() else grace)
    for worker in workers.values():
        with contextlib.suppress(subprocess.TimeoutExpired):
            worker.wait(max(0, deadline - time.monotonic()))
        worker.kill()
        worker.wait()
    return failures


def _status(failures: dict[int, int]) -> int:
    """From the exit codes of the ranks that ended first."""
    for rank, code in failures.items():
        if code < 0 and -code not in _SIGNALS:
            print(
                f"Error: Rank {rank} was ended by {signal.Signals(-code).name}. To go on, run "
                "again with --resume_last_run.",
                file=sys.stderr,
            )
            return 1
    return next((code for code in failures.values() if code > 0), 1 if failures else 0)
