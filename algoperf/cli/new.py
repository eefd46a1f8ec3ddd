"""`algoperf new`."""

import dataclasses
import shlex
from collections.abc import Sequence

from algoperf import files, starters
from algoperf.cli import flags
from algoperf.errors import InputError
from algoperf.flag_fields import Group, Settings
from algoperf.rules import FRAMEWORKS

_USAGE = """
    Writes a working example into a folder, for you to change. A submission is a training
    algorithm. A workload is a model with its data set, its loss and a target.

    Usage: algoperf new submission FOLDER [flags]
           algoperf new workload FOLDER [flags]

    If you have an optimizer class, you need no submission. Give other commands FILE.py:NAME.
"""


@dataclasses.dataclass(frozen=True, kw_only=True)
class _NewSettings(Settings):
    framework: str | None = Group("What to write").flag(
        None, "Names the framework. The default is the first installed one.", choices=FRAMEWORKS
    )


def main(arguments: Sequence[str]) -> int:
    values, words = flags.parse(_NewSettings, arguments, _USAGE)
    if len(words) != 2:
        raise InputError(
            "Write `algoperf new submission FOLDER` or `algoperf new workload FOLDER`."
        )
    kind, folder = words[0], files.expanded(words[1])
    # Imported late, so that help and mistakes in flags need no NumPy.
    from algoperf import engines

    installed = next(filter(engines.is_installed, FRAMEWORKS), FRAMEWORKS[0])
    written = starters.write(kind, folder, _NewSettings(**values).framework or installed)
    if kind == "submission":
        # Without the dot, a folder called muon would stand for the bundled algorithm.
        name = shlex.quote(str(folder) if folder.is_absolute() else f"./{folder}")
        task = f"{name} --workloads=mnist"
    else:
        task = f"muon --workloads={shlex.quote(str(written[0]))}"
    print(f"Wrote {' and '.join(map(str, written))}. Try it:\n")
    print(f"  algoperf check {task}\n  algoperf compare nadamw {task}")
    return 0
