"""What runs inside a worker of a `Pool`. Its standard input is the socket to the pool."""

import contextlib
import gc
import math
import os
import pickle
import select
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple, NoReturn

from algoperf import files
from algoperf.errors import REFUSALS, full_disk
from algoperf.processes.system import end_with

# A scheduler signals every process of a job, but a trial needs its workers until it has saved.
_IGNORED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_POLL_SEC = 0.02
_LAST_OUTPUT_BYTES = 4000


class ForkJob(NamedTuple):
    owner: int
    call: bytes
    """The function and its arguments stay pickled, so that only the fork imports their modules."""
    output: Path | None
    hang_sec: float
    grace_sec: float


def send(channel: Any, message: object) -> None:
    pickle.dump(message, channel, pickle.HIGHEST_PROTOCOL)
    channel.flush()


def serve() -> NoReturn:
    for number in _IGNORED_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    os.dup2(2, 1)  # Nothing that an import prints may get among the command's results.
    with (
        contextlib.suppress(ConnectionError, EOFError, pickle.UnpicklingError),
        open(0, "rb", closefd=False) as requests,
        open(0, "wb", closefd=False) as replies,
    ):
        if preload := pickle.load(requests):
            preload()
        gc.freeze()  # A collection would touch, and so copy, every page in each fork.
        send(replies, True)
        while True:
            function, arguments = pickle.load(requests)
            try:
                reply: tuple[Any, Exception | None] = function(*arguments), None
            except Exception as error:
                reply = None, error
            send(replies, reply)
    os._exit(0)


def run_here(owner: int, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    end_with(owner, poll_sec=0.1)  # The worker must end before a new run claims its files.
    return function(*arguments)


def run_in_fork(job: ForkJob) -> tuple[bytes, str, str]:
    """Returns the fork's pickled reply, if it left one, how it ended, and its last output."""
    with contextlib.ExitStack() as scope:
        with files.storing(job.output or Path(tempfile.gettempdir())):
            reply = scope.enter_context(_file_in_memory())  # It must work on a full disk.
            output = job.output.open("a+b") if job.output else _file_in_memory()
            scope.enter_context(output)
        worker = os.getpid()
        if not (child := os.fork()):
            _do_job(job.call, worker, output, reply)
        status, ending = _supervise(child, job, output)
        reply.seek(0)
        output.seek(max(0, output.seek(0, os.SEEK_END) - _LAST_OUTPUT_BYTES))
        return b"" if status else reply.read(), ending, output.read().decode(errors="replace")


def _do_job(call: bytes, worker: int, output: IO[bytes], reply: IO[bytes]) -> NoReturn:
    try:
        for number in _IGNORED_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        os.setpgid(0, 0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
        end_with(worker)
        function, arguments = pickle.loads(call)
        try:
            send(reply, (function(*arguments), None))
        except Exception as error:
            if not (refusal := error if isinstance(error, REFUSALS) else full_disk(error)):
                raise
            send(reply, (None, refusal))
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _supervise(child: int, job: ForkJob, output: IO[bytes]) -> tuple[int, str]:
    size, hang_time, stop_time = -1, math.inf, math.inf
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        time.sleep(_POLL_SEC)
        now = time.monotonic()
        if size != (size := os.fstat(output.fileno()).st_size):
            hang_time = now + job.hang_sec
        # The pool sends nothing during a job, so input means that it has closed the socket.
        if stop_time == math.inf and select.select([0], [], [], 0)[0]:
            os.kill(child, signal.SIGTERM)
            stop_time = now + job.grace_sec
        if now > min(hang_time, stop_time) or os.getppid() != job.owner:
            os.kill(child, signal.SIGKILL)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child, signal.SIGKILL)  # This ends whatever the job has started.
    if (status := os.waitstatus_to_exitcode(ended[1])) >= 0:
        return status, f"The process ended early, with status {status}."
    if time.monotonic() > hang_time:
        return status, f"The process showed no progress for {job.hang_sec:g} s, and was ended."
    hint = ", as when memory runs out" if status == -signal.SIGKILL else ""
    return status, f"The process was ended by {signal.Signals(-status).name}{hint}."


def _file_in_memory() -> IO[bytes]:
    if sys.platform == "linux":
        return open(os.memfd_create("algoperf"), "w+b")
    return tempfile.TemporaryFile()
