"""`algoperf list`."""

import ast
import re
from collections.abc import Sequence

from algoperf import files
from algoperf.cli import flags
from algoperf.errors import InputError

_USAGE = "Lists the workloads, their variants and the bundled algorithms.\n\nUsage: algoperf list"


def main(arguments: Sequence[str]) -> int:
    if flags.wants_help(arguments):
        raise flags.HelpRequested(_USAGE)
    if arguments:
        raise InputError(f"Unexpected argument {arguments[0]!r}. `algoperf list` takes none.")
    from rich import box
    from rich.table import Table

    from algoperf.cli.display import console
    from algoperf.definitions import load_definition, workload_names
    from algoperf.loader.sources import bundled_names

    definitions = [load_definition(name) for name in workload_names()]
    workloads = Table("Workload", "Target", "Variants", box=box.SIMPLE_HEAD)
    for base in (entry for entry in definitions if entry.name == entry.base_name):
        variants = [
            entry.name for entry in definitions if entry.base_name == base.name != entry.name
        ]
        workloads.add_row(
            base.name,
            f"{base.target_metric_name} {base.validation_target_value:g}",
            " ".join(name.removeprefix(base.name) for name in variants),
        )
    algorithms = Table("Algorithm", "Description", box=box.SIMPLE_HEAD)
    for name in bundled_names():
        source = files.read_text(files.bundled("submissions") / name / "submission_jax.py")
        summary = (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]
        algorithms.add_row(name, re.sub(r",? in JAX", "", summary))
    console().print(workloads, algorithms)
    return 0
