"""The `algoperf` command: picks a subcommand, and turns errors into exit statuses."""

import contextlib
import errno
import importlib
import logging
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence

from algoperf.cli.flags import HelpRequested, wants_help
from algoperf.errors import (
    InputError,
    RankFailedError,
    StorageError,
    TrialFailedError,
    WorkerError,
    full_disk,
    require_choice,
)
from algoperf.version import __version__

_USAGE = """\
algoperf measures how fast an optimizer trains networks. A workload is a model with its data set,
its loss and a target for a validation metric. A submission is a training algorithm.

Usage: algoperf COMMAND [flags]

  compare   Tunes several algorithms on several workloads, and says which is faster.
  cost      Measures the time and memory of each algorithm's step on a full-size model.
  run       Trains one workload with one submission, and reports the time to the target.
  check     Tries a submission on every workload on a CPU, before you spend GPU time on it.
  new       Writes a working submission or workload for you to start from.
  score     Scores a folder of logs, and writes a report.
  data      Lists, prepares and verifies data sets.
  list      Lists the workloads and the bundled algorithms.
  calibrate Finds the target and the budget of a workload at mini scale.
  conform   Checks that the workloads compute the same as those of the MLCommons benchmark.

`algoperf COMMAND --help` describes a command's flags."""
_COMMANDS = (
    *("compare", "cost", "run", "check", "new"),
    *("score", "data", "list", "calibrate", "conform"),
)
_WAIT_FOR_LAUNCHER_SEC = 5


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 if a run finished, even short of its target, 1 if it failed, 2 for bad input."""
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if wants_help([command]) or command == "--version":
        print(__version__ if command == "--version" else _USAGE)
        return 0
    try:
        require_choice("command", command, _COMMANDS)
        return importlib.import_module(f"algoperf.cli.{command}").main(rest)
    except HelpRequested as text:
        sys.stdout.write(f"{text}\n")  # One write, so that `--help | head` breaks no pipe.
        return 0
    except InputError as error:
        return _refuse(str(error), 2)
    except (StorageError, OSError) as error:
        if not (refusal := error if isinstance(error, StorageError) else full_disk(error)):
            raise
        again = "go on with --resume_last_run" if command == "run" else "repeat the command"
        is_forbidden = getattr(refusal.__cause__, "errno", 0) in (errno.EACCES, errno.EROFS)
        fix = "Let this user write there" if is_forbidden else "Make room"
        return _refuse(f"{refusal} Nothing saved earlier is lost. {fix}, and {again}.", 1)
    except (RankFailedError, TrialFailedError, WorkerError) as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt:
        return 130


def _refuse(message: str, status: int) -> int:
    if int(os.environ.get("LOCAL_RANK", 0)):
        _let_the_first_rank_speak()
    return _fail(message, status)


def _let_the_first_rank_speak() -> None:
    """Waits in silence, so that an error which all ranks meet is shown only once.

    The first rank's exit then ends this process, and JAX's report of that would bury the message.
    """
    terminal = os.dup(2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    time.sleep(_WAIT_FOR_LAUNCHER_SEC)
    os.dup2(terminal, 2)


def _fail(message: str, status: int) -> int:
    print(f"Error: {message}", file=sys.stderr, flush=True)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ:
        # An orderly exit would wait for ranks that are themselves waiting for this one.
        sys.stdout.flush()
        time.sleep(1)  # This gives them time to meet the same error.
        os._exit(status)
    return status


@contextlib.contextmanager
def resumable() -> Iterator[None]:
    """Lets SIGTERM stop a command of many trials as Ctrl-C does, and says how to continue."""
    stops = (signal.SIGINT, signal.SIGTERM)
    before = {number: signal.signal(number, signal.default_int_handler) for number in stops}
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _StandardError(logging.Handler):
    """Looks `sys.stderr` up for each message, because the live line replaces it for a while."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.title()}: " if record.levelno >= logging.WARNING else ""
        print(prefix + self.format(record), file=sys.stderr)


def show_logs() -> None:
    """Shows info messages from algoperf and the submission, but only warnings from libraries."""
    from absl import logging as absl_logging

    if not logging.root.handlers:
        logging.root.addHandler(_StandardError())
    is_main = not int(os.environ.get("RANK", 0))
    absl_logging.get_absl_logger().setLevel(logging.INFO if is_main else logging.WARNING)
