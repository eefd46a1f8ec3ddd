"""Errors that reach the user as one message, with no traceback."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Bad input. The message names the file, the field and the cure."""


class DamagedFileError(InputError):
    """Something that we stored is no longer as we wrote it."""


class StorageError(Exception):
    """The disk refused a write. Whatever was stored before is intact."""


class TrialFailedError(Exception):
    """A trial failed, and the work cannot go on without it."""


class RankFailedError(Exception):
    """One process of several raised, and has shown its traceback."""


def suggest(word: str, valid: Iterable[str]) -> str:
    """A sentence that offers the closest valid word, or else lists them all."""
    names = sorted(valid)
    # max_steps is nearer to max_global_steps than to max_epochs, whatever the letters say.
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
        f"{package} is not installed. In the algoperf checkout, run: pip install '.[{extra}]'"
    )


def require_format(stored: object, supported: int, where: object) -> None:
    """Refuses what a later release wrote, so that it is never mistaken for damage."""
    if not isinstance(stored, int):
        raise ValueError("it has no format version")
    if stored > supported:
        raise InputError(
            f"{where} has format version {stored}, but this release reads up to {supported}. "
            "Upgrade algoperf."
        )
