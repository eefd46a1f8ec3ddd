"""Shares this machine's cores and GPUs among trials, each of which gets a process of its own."""

import concurrent.futures
import contextlib
import os
import pickle
import queue
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from algoperf.engines import gpus as host_gpus
from algoperf.engines.placement import unlaunched_environment
from algoperf.errors import InputError, WorkerError
from algoperf.processes.fork_server import Answer, Task
from algoperf.processes.system import usable_cores

USE_THE_CPU = "To train on the CPU, add --gpus_per_trial=0."


class Share(NamedTuple):
    cores: tuple[int, ...]
    gpus: tuple[str, ...]


def describe(cores: int, gpus: int) -> str:
    """What a trial runs on."""
    unit, number = ("GPU", gpus) if gpus else ("core", cores)
    return f"{number} {unit}{'s' * (number > 1)}"


def shares(jobs: int, gpus_per_trial: int | None) -> list[Share]:
    cores, gpus = _cores(), host_gpus.visible()
    if gpus_per_trial is None:
        if not gpus and host_gpus.are_present():
            raise InputError(f"This host has GPUs. {host_gpus.why_unlisted()} {USE_THE_CPU}")
        gpus_per_trial = min(len(gpus), 1)
    if jobs > len(cores):
        raise InputError(f"--jobs={jobs} needs a core for each, but there are {len(cores)}.")
    if jobs * gpus_per_trial > len(gpus):
        raise InputError(
            f"{jobs * gpus_per_trial} GPUs are needed, but nvidia-smi and CUDA_VISIBLE_DEVICES "
            f"give {len(gpus)}. Lower --jobs or --gpus_per_trial."
        )

    def part(items: list[Any], size: int, job: int) -> tuple[Any, ...]:
        return tuple(items[job * size : (job + 1) * size])

    return [
        Share(part(cores, len(cores) // jobs, job), part(gpus, gpus_per_trial, job))
        for job in range(jobs)
    ]


def _cores() -> list[int]:
    """Threads of one physical core stand together, so that two trials do not share it."""
    if sys.platform != "linux":
        return list(range(usable_cores()))

    def siblings(core: int) -> str:
        path = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings")
        return path.read_text() if path.exists() else ""

    return sorted(sorted(os.sched_getaffinity(0)), key=siblings)


class Slot:
    """A fork server on one share of the machine. It ends, with its task, when we do."""

    def __init__(self, share: Share, modules: list[str]) -> None:
        variables = unlaunched_environment() | {"CUDA_VISIBLE_DEVICES": ",".join(share.gpus)}
        variables.setdefault(
            "OMP_NUM_THREADS", str(len(share.cores) // (len(share.gpus) or 1) or 1)
        )
        if share.gpus:
            modules = []  # If an import started CUDA, no fork could use it.
        else:
            variables["JAX_PLATFORMS"] = variables.get("JAX_PLATFORMS") or "cpu"
        cores = ",".join(map(str, share.cores))
        self._server = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "algoperf.processes.fork_server", cores, *modules],
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )

    def do(self, output: Path, hang_sec: float, function: Callable[..., Any], *args: Any) -> Answer:
        """What the process prints is added to `output`."""
        server = self._server
        assert server.stdin and server.stdout
        try:
            task = Task(pickle.dumps((function, args)), output, hang_sec)
            pickle.dump(task, server.stdin)
            server.stdin.flush()
            return pickle.load(server.stdout)
        except (EOFError, BrokenPipeError, ValueError):
            raise WorkerError(
                f"A fork server ended, with status {server.wait()}. The same command goes on."
            ) from None

    def close(self) -> None:
        self._server.terminate()
        self._server.wait()


class Pool(contextlib.ExitStack):
    """A slot on each share, which imports `modules`. `threads` has a thread for each."""

    def __init__(self, shares: Sequence[Share], modules: list[str]) -> None:
        super().__init__()
        self.threads = self.enter_context(concurrent.futures.ThreadPoolExecutor(len(shares)))
        self._idle: queue.SimpleQueue[Slot] = queue.SimpleQueue()
        for share in shares:
            self._idle.put(slot := Slot(share, modules))
            self.callback(slot.close)
        self.callback(self.threads.shutdown, wait=False, cancel_futures=True)

    def do(self, *task: Any) -> Answer:
        """As `Slot.do`, once a share is free."""
        slot = self._idle.get()
        try:
            return slot.do(*task)
        finally:
            self._idle.put(slot)
