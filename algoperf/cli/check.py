"""`algoperf check`."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from algoperf.cli import flags
from algoperf.errors import InputError
from algoperf.preflight.settings import CheckSettings

if TYPE_CHECKING:
    from algoperf.preflight.findings import Finding

_USAGE = """
    Tries a submission on a CPU, with no download: its functions, search space and batch sizes,
    then a few steps, an eval and a resume on every workload. Exits with 1 if a check fails.

    Usage: algoperf check SUBMISSION [flags]

    SUBMISSION is a file, a folder, a bundled name, an import name such as torch.optim.AdamW, or
    FILE.py:NAME.
"""
_STYLES = {"passed": "green", "warning": "yellow", "failed": "bold red"}


def main(arguments: Sequence[str]) -> int:
    if flags.wants_help(arguments):
        print(flags.describe(CheckSettings, _USAGE))
        return 0
    values, words = flags.parse(CheckSettings, arguments)
    if len(words) + bool(values["submission_path"]) + bool(values["optimizer"]) > 1:
        raise InputError("Name one submission, and give all else as --flag=value.")
    if words:
        values["submission_path"] = words[0]
    settings = CheckSettings(**values)
    # Imported late, so that help and mistakes in flags need no NumPy.
    from algoperf.preflight.checking import run_checks

    findings = run_checks(settings, _show_progress)
    _show(findings)
    return int(any(finding.status == "failed" for finding in findings))


def _show_progress(finding: "Finding") -> None:
    print(f"{finding.framework}, {finding.subject}: {finding.status}", file=sys.stderr)


def _show(findings: Sequence["Finding"]) -> None:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    from algoperf.cli.display import console

    tracebacks = {each.message: each for each in reversed(findings) if each.traceback}
    for each in reversed(tracebacks.values()):
        print(f"\n{each.framework}, {each.subject}:\n{each.traceback.rstrip()}")
    # Above the table, whose narrow columns would break the names of parameters.
    remarks: dict[tuple[str, str], list[str]] = {}
    for each in (each for each in findings if each.status == "passed" and each.message):
        remarks.setdefault((each.framework, each.message), []).append(each.subject)
    for (framework, message), subjects in remarks.items():
        print(f"\n{framework}, {', '.join(subjects)}:\n{message}")
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("Framework", "Check", "Result"):
        table.add_column(heading, no_wrap=True)
    if any(each.status != "passed" for each in findings):
        table.add_column("Finding", overflow="fold")
        table.add_column("Cure", overflow="fold")
    for each in findings:
        cells = each.framework, each.subject, Text(each.status, _STYLES[each.status])
        table.add_row(*cells, *() if each.status == "passed" else (each.message, each.cure))
    console().print(table)
    counts = {status: sum(each.status == status for each in findings) for status in _STYLES}
    print(f"Passed: {counts['passed']}. Warnings: {counts['warning']}. Failed: {counts['failed']}.")
