"""A pool of worker processes for independent jobs.

`multiprocessing` does not serve here: its fork is unsafe once CUDA or JAX has started, and its
other start methods run the user's main script again.
"""

import contextlib
import math
import os
import pickle
import queue
import socket
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from algoperf.errors import WorkerError
from algoperf.processes import pool_worker, system

_T = TypeVar("_T")


class WorkerSetup(NamedTuple):
    environment: Mapping[str, str]
    cores: Sequence[int] = ()
    """The cores to pin the worker to, if any."""
    preload: Callable[[], None] | None = None
    """Imports what the worker's forks need. It must not start a backend."""


class JobCrashError(Exception):
    """A job's process ended with no answer. The arguments are how it ended, and its last output."""


class Pool:
    """Its workers end when it is closed or collected, and when this process ends.

    Each call blocks until a worker has answered. `threads` has a thread for each worker.
    """

    def __init__(self, setups: Sequence[WorkerSetup]) -> None:
        self.size = len(setups)
        self.threads = ThreadPoolExecutor(max(self.size, 1), thread_name_prefix="algoperf-worker")
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        workers = [_Worker(setup) for setup in setups]
        for worker in workers:
            self._idle.put(worker)
        self._end_workers = weakref.finalize(self, _end, workers)

    @classmethod
    def of_size(cls, size: int) -> Self:
        """Makes a pool for work that holds the GIL. With size 0, `call` uses the calling thread."""
        return cls([WorkerSetup(os.environ | {"OMP_NUM_THREADS": "1"})] * size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.threads.shutdown(wait=False, cancel_futures=True)
        self._end_workers()
        self.threads.shutdown()

    def map(self, task: Callable[[Any], _T], items: Iterable[Any]) -> list[_T]:
        """Maps in the pool's threads. A task hands its costly part to `call` or `call_in_fork`."""
        return list((self.threads.map if self.size else map)(task, items))

    def call(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Calls an importable function in a worker, and raises what it raises."""
        if not self.size:
            return function(*arguments)
        return self._ask(pool_worker.run_here, os.getpid(), function, arguments)

    def call_in_fork(
        self,
        function: Callable[..., _T],
        *arguments: Any,
        output: Path | None = None,
        hang_sec: float = math.inf,
        grace_sec: float = 0.0,
    ) -> _T:
        """Calls the function in a fresh fork of a worker, so that the next job inherits nothing.

        What the job prints is added to `output`, and it is killed after `hang_sec` of silence. When
        the pool closes, the job gets SIGTERM and `grace_sec` to end. A refusal is raised again
        here, and any other failure is a `JobCrashError`.
        """
        call = pickle.dumps((function, arguments))
        job = pool_worker.ForkJob(os.getpid(), call, output, hang_sec, grace_sec)
        reply, ending, last_output = self._ask(pool_worker.run_in_fork, job)
        if not reply:
            raise JobCrashError(ending, last_output)
        return _unwrap(*pickle.loads(reply))

    def _ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        worker = self._idle.get()
        try:
            return _unwrap(*worker.ask(function, arguments))
        finally:
            self._idle.put(worker)


class _Worker:
    def __init__(self, setup: WorkerSetup) -> None:
        self._socket, theirs = socket.socketpair()
        self._channel = self._socket.makefile("rwb")
        self._is_ready = self._has_fork = False
        with theirs:
            command = ["-c", f"from {pool_worker.__name__} import serve; serve()"]
            self._process = system.start_python(command, setup.environment, theirs.fileno())
        # Other systems cannot pin a process, and a fork after these imports is unsafe there.
        is_linux = sys.platform == "linux"
        if is_linux and setup.cores:
            os.sched_setaffinity(self._process.pid, setup.cores)
        pool_worker.send(self._channel, setup.preload if is_linux else None)

    def ask(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        try:
            self._is_ready = self._is_ready or pickle.load(self._channel)
            self._has_fork = function is pool_worker.run_in_fork
            pool_worker.send(self._channel, (function, arguments))
            return pickle.load(self._channel)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.stop()
            raise WorkerError(
                f"A worker process ended with status {self._process.wait()}. Check that the "
                "machine has memory to spare, and try again."
            ) from None

    def stop(self) -> None:
        """A worker with a fork ends by itself, once it has stopped the fork."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if not self._has_fork:
            self._process.kill()

    def close(self) -> None:
        self._process.wait()
        with contextlib.suppress(OSError), self._socket:
            self._channel.close()


def _end(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.stop()
    for worker in workers:
        worker.close()


def _unwrap(value: Any, error: Exception | None) -> Any:
    if error:
        raise error
    return value
