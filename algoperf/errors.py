"""Errors that reach the user as one message, with no traceback."""

import difflib
import errno
from collections.abc import Iterable


class InputError(Exception):
    """Bad input. The message names the file, the field and the fix."""


class DamagedFileError(InputError):
    """A file that algoperf stored has since been damaged."""


class InexactResumeError(InputError):
    """A trial's checkpoint lacks some of its state."""


class StorageError(Exception):
    """The disk refused a write. Whatever was stored before is intact."""


class TrialFailedError(Exception):
    """A trial failed, and the work cannot go on without it."""


class RankFailedError(Exception):
    """One of several ranks raised an exception, and has printed its traceback."""


class WorkerError(RuntimeError):
    """A worker process ended without an answer."""


REFUSALS = (InputError, StorageError)
"""These errors are never a trial's fault, so they end the whole command."""


def full_disk(error: BaseException | None) -> StorageError | None:
    """A `StorageError` if a full disk caused this error, in whichever library it was raised."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return StorageError(f"Cannot write {error.filename or 'a file'}: {error.strerror}.")
    return full_disk(error.__cause__) if error else None


def suggest(word: str, valid: Iterable[str]) -> str:
    """A sentence that offers the closest valid word, or else lists them all."""
    names = sorted(valid)
    # Names that hold all the given words come first: max_steps suggests max_global_steps.
    longer = [name for name in names if set(word.lower().split("_")) <= set(name.split("_"))]
    for candidates in (longer, names):
        if close := difflib.get_close_matches(word.lower(), candidates, n=1):
            return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names)}."


def require_choice(what: str, word: str, valid: Iterable[str]) -> None:
    names = list(valid)
    if word not in names:
        raise InputError(f"Unknown {what} {word!r}. {suggest(str(word), names)}")


def missing_extra(package: str, extra: str) -> InputError:
    return InputError(
        f"{package} is not installed. In a checkout of algoperf, run: pip install '.[{extra}]'. "
        f"Or, with the URL of its wheel or repository: pip install 'algoperf[{extra}] @ URL'"
    )


def require_format(stored: object, supported: int, where: object) -> None:
    """Refuses a file in a newer format, so that it is never mistaken for a damaged one."""
    if not isinstance(stored, int):
        raise ValueError("it has no format version")
    if stored > supported:
        raise InputError(
            f"{where} has format version {stored}, but this release reads up to {supported}. "
            "Upgrade algoperf."
        )
