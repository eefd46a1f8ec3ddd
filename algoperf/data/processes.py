"""Worker processes, for work on examples that would hold the GIL against the training loop.

Not `multiprocessing`: a fork is unsafe once CUDA or JAX has started, and a spawn runs the user's
main script again.
"""

import contextlib
import os
import pickle
import queue
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from algoperf.errors import WorkerError
from algoperf.processes import system

_T = TypeVar("_T")
_FEWEST_PER_RANK = 4


def share_of_cores() -> int:
    """This rank's. It is at least a few, since a launcher may have divided the cores already."""
    cores = system.usable_cores()
    return max(cores // system.ranks_on_this_host(), min(cores, _FEWEST_PER_RANK))


class ProcessPool:
    """With a size of 0, all runs in the calling thread. Workers end with the pool or its owner."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._threads = ThreadPoolExecutor(max(size, 1), thread_name_prefix="algoperf-worker")
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        for _ in range(size):
            worker = _Worker()
            weakref.finalize(self, worker.end)
            self._idle.put(worker)

    def each(self, task: Callable[[Any], _T], jobs: Iterable[Any]) -> list[_T]:
        """`map(task, jobs)` in a thread a worker. A task hands its costly part to `call`."""
        return list((self._threads.map if self.size else map)(task, jobs))

    def call(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Runs an importable function in a worker, and raises what it raises."""
        if not self.size:
            return function(*arguments)
        worker = self._idle.get()
        try:
            return worker.call(function, arguments)
        finally:
            self._idle.put(worker)


class _Worker:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        changes = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
        with ours, theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(os.getpid())],
                stdin=theirs.fileno(),
                env=os.environ | changes,
                start_new_session=True,
            )
            self._channel = ours.makefile("rwb")

    def call(self, function: Callable[..., _T], arguments: tuple[Any, ...]) -> _T:
        try:
            _send(self._channel, (function, arguments))
            result, error = pickle.load(self._channel)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._process.kill()
            status = self._process.wait()
            raise WorkerError(f"A data worker ended with status {status}. Out of memory?") from None
        if error:
            raise error
        return result

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(OSError):
            self._channel.close()


def _send(channel: Any, message: object) -> None:
    pickle.dump(message, channel, pickle.HIGHEST_PROTOCOL)
    channel.flush()


def _serve(owner: int) -> None:
    system.end_with(owner, poll_sec=0.1)  # Before a new start can claim the files that it writes.
    # A scheduler signals every process of a job, and the trial needs data until it has stopped.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    with (
        contextlib.suppress(OSError, EOFError, pickle.UnpicklingError),
        socket.socket(fileno=os.dup(0)).makefile("rwb") as channel,
    ):
        while True:
            function, arguments = pickle.load(channel)
            try:
                reply: tuple[Any, Exception | None] = function(*arguments), None
            except Exception as error:
                reply = None, error
            _send(channel, reply)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
