"""Runs tasks one after another, each in a fork of a process that has only imported the framework.

Importing takes seconds, and a fork none. No backend starts here, so nothing passes between tasks.
"""

import contextlib
import gc
import importlib
import os
import pickle
import select
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import IO, Any, NamedTuple, NoReturn

from algoperf import files
from algoperf.definitions import workload_names
from algoperf.errors import REFUSALS, InputError, StorageError, full_disk
from algoperf.processes.system import end_with

_POLL_SEC = 0.02
_GRACE_SEC = 120


class Task(NamedTuple):
    call: bytes
    """A function and its arguments, pickled, so that only the fork imports what they need."""
    output: Path
    hang_sec: float


class Answer(NamedTuple):
    value: Any = None
    refusal: InputError | StorageError | None = None
    crash: str | None = None


class _Server:
    def __init__(self) -> None:
        self._stop_time: float | None = None
        self._child: int | None = None
        self._answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def serve(self) -> None:
        signal.signal(signal.SIGTERM, self._stop)
        with contextlib.suppress(EOFError, BrokenPipeError):
            while self._stop_time is None:
                pickle.dump(self._do(pickle.load(sys.stdin.buffer)), self._answers)
                self._answers.flush()

    def _stop(self, *_: object) -> None:
        """A trial saves itself on this signal."""
        if self._child is None:
            os._exit(0)
        self._stop_time = time.monotonic() + _GRACE_SEC
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._child, signal.SIGTERM)

    def _do(self, task: Task) -> Answer:
        with contextlib.ExitStack() as scope:
            try:
                with files.storing(task.output):
                    reply = scope.enter_context(_reply_file())
                    output = scope.enter_context(task.output.open("ab"))
            except StorageError as error:
                return Answer(refusal=error)
            if not (child := os.fork()):
                self._be_the_task(task, output, reply)
            self._child = child
            ending = self._wait(child, task.hang_sec, output)
            self._child = None
            reply.seek(0)
            return pickle.loads(answer) if (answer := reply.read()) else Answer(crash=ending)

    def _be_the_task(self, task: Task, output: IO[bytes], reply: IO[bytes]) -> NoReturn:
        status, server = 1, os.getppid()
        try:
            os.setpgid(0, 0)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            self._answers.close()
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
            end_with(server)
            function, arguments = pickle.loads(task.call)
            try:
                answer = Answer(function(*arguments))
            except REFUSALS as error:
                answer = Answer(refusal=error)
            except OSError as error:
                if not (refusal := full_disk(error)):
                    raise
                answer = Answer(refusal=refusal)
            pickle.dump(answer, reply)
            reply.flush()
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def _wait(self, child: int, hang_sec: float, output: IO[bytes]) -> str:
        """Says how it ended, for the case that it left no answer."""
        size, deadline, reason = -1, 0.0, None
        while not (ended := os.waitpid(child, os.WNOHANG))[0]:
            # Nothing is sent during a task, so input means that the comparison is gone.
            is_orphan = bool(select.select([sys.stdin], [], [], _POLL_SEC)[0])
            now = time.monotonic()
            if size != (size := os.fstat(output.fileno()).st_size):
                deadline = now + hang_sec
            if is_orphan or now > min(deadline, self._stop_time or deadline):
                reason = f"It showed no progress for {hang_sec:g} s, and was ended."
                os.kill(child, signal.SIGKILL)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child, signal.SIGKILL)  # Whatever it started.
        if (code := os.waitstatus_to_exitcode(ended[1])) < 0:
            hint = ", as when memory runs out" if code == -signal.SIGKILL else ""
            return reason or f"Its process was ended by {signal.Signals(-code).name}{hint}."
        return f"Its process ended early, with status {code}."


def _reply_file() -> IO[bytes]:
    """In memory where possible, since the reply may be that the disk is full."""
    return (
        open(os.memfd_create("reply"), "w+b")
        if sys.platform == "linux"
        else tempfile.TemporaryFile()
    )


def main(cores: str, *modules: str) -> None:
    # Elsewhere there are no cores to choose, and a fork after these imports is unsafe.
    if sys.platform == "linux":
        os.sched_setaffinity(0, set(map(int, cores.split(","))))
        for module in modules:
            importlib.import_module(module)
        workload_names()  # Parses the definitions once, for all forks.
    gc.freeze()  # A collection would touch, and so copy, every page in each fork.
    _Server().serve()


if __name__ == "__main__":
    # By its own name, so that what it pickles can be read.
    importlib.import_module("algoperf.processes.fork_server").main(*sys.argv[1:])
