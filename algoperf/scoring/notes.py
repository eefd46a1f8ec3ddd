"""What the reader of a result must be told: on the terminal, and in files that are shared."""

import getpass
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePath

from absl import logging

from algoperf.runlog.layout import printable

_MOST_LOGGED = 20
_WORD_START = r"""(?<![^\s=,'"`(\[{])"""
_REST_OF_PATH = r"""[^\s,'"`()\[\]{}]"""


def log(skipped: Sequence[str], warnings: Sequence[str]) -> None:
    lines = [f"Skipped: {line}" for line in skipped[:_MOST_LOGGED]]
    if rest := skipped[_MOST_LOGGED:]:
        lines.append(f"Skipped {len(rest):,} more. scores.json lists them all.")
    for line in (*lines, *warnings):
        logging.warning("%s", printable(line))


def shareable(text: str, root: Path) -> str:
    """A path in `root` becomes relative to it. Of any other, only the last name is kept."""
    home = os.path.expanduser("~")

    def shortened(match: re.Match[str]) -> str:
        path = PurePath(match[0])
        users = {PurePath(home).name, _user_name()}
        if match[0].startswith(".") and users.isdisjoint(path.parts):
            return match[0]
        return "~" if path.name in users else path.name

    text = re.sub(_WORD_START + re.escape(os.path.join(root, "")), "", text)
    # The root and the home folder are matched literally, since they may hold spaces.
    starts = [re.escape(str(root)), re.escape(home), r"(~[\w.-]*|\.\.?)?/" + _REST_OF_PATH]
    return re.sub(rf"{_WORD_START}({'|'.join(starts)}){_REST_OF_PATH}*", shortened, text)


def listing(heading: str, lines: Sequence[str], most: int = 20) -> str:
    rest = [f"... and {len(lines) - most} more."] if len(lines) > most else []
    return "\n  ".join([heading, *lines[:most], *rest])


def first_of(things: Sequence[object]) -> str:
    return f"{things[0]} and {len(things) - 1:,} more" if len(things) > 1 else str(things[0])


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have none.
        return ""
