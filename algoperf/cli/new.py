"""`algoperf new`."""

import shlex
from collections.abc import Sequence

from algoperf import files, starters
from algoperf.cli import flags
from algoperf.errors import InputError

_USAGE = """
    Writes a submission or a workload that works into a folder, for you to change.

    Usage: algoperf new submission FOLDER [flags]
           algoperf new workload FOLDER [flags]

    An optimizer class needs no submission: name it as FILE.py:NAME.
"""


def main(arguments: Sequence[str]) -> int:
    if flags.wants_help(arguments):
        print(flags.describe(starters.NewSettings, _USAGE))
        return 0
    values, words = flags.parse(starters.NewSettings, arguments)
    if len(words) != 2:
        raise InputError(
            "Write `algoperf new submission FOLDER` or `algoperf new workload FOLDER`."
        )
    kind, folder = words[0], files.expanded(words[1])
    written = starters.write(kind, folder, starters.NewSettings(**values).chosen)
    if kind == "submission":
        # Without the dot, a folder called muon would stand for the bundled algorithm.
        name = shlex.quote(str(folder) if folder.is_absolute() else f"./{folder}")
        task = f"{name} --workloads=mnist"
    else:
        task = f"muon --workloads={shlex.quote(str(written[0]))}"
    print(f"Wrote {' and '.join(map(str, written))}. Try it:\n")
    print(f"  algoperf check {task}\n  algoperf compare nadamw {task}")
    return 0
