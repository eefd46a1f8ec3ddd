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
    Finds mistakes in a submission (a training algorithm) on a CPU, without any download. It checks
    the functions, the search space and the batch sizes. It then takes a few steps, evaluates and
    resumes on every workload. The exit status is 1 if a check fails.

    Usage: algoperf check SUBMISSION [flags]

    SUBMISSION is a file, a folder, a name from `algoperf list`, an import name such as
    torch.optim.AdamW, or FILE.py:NAME.
"""
_STYLES = {"passed": "green", "warning": "yellow", "failed": "bold red"}


def main(arguments: Sequence[str]) -> int:
    values, words = flags.parse(CheckSettings, arguments, _USAGE)
    if len(words) + bool(values.get("submission_path")) + bool(values.get("optimizer")) > 1:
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

    tracebacks = {finding.message: finding for finding in reversed(findings) if finding.traceback}
    for finding in reversed(tracebacks.values()):
        print(f"\n{finding.framework}, {finding.subject}:\n{finding.traceback.rstrip()}")
    # Remarks stand above the table, whose narrow columns would break the names of parameters.
    remarks: dict[tuple[str, str], list[str]] = {}
    for finding in findings:
        if finding.status == "passed" and finding.message:
            remarks.setdefault((finding.framework, finding.message), []).append(finding.subject)
    for (framework, message), subjects in remarks.items():
        print(f"\n{framework}, {', '.join(subjects)}:\n{message}")
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("Framework", "Check", "Result"):
        table.add_column(heading, no_wrap=True)
    if any(finding.status != "passed" for finding in findings):
        table.add_column("Finding", overflow="fold")
        table.add_column("Cure", overflow="fold")
    for finding in findings:
        cells = finding.framework, finding.subject, Text(finding.status, _STYLES[finding.status])
        table.add_row(
            *cells, *() if finding.status == "passed" else (finding.message, finding.cure)
        )
    console().print(table)
    counts = {status: sum(finding.status == status for finding in findings) for status in _STYLES}
    print(f"Passed: {counts['passed']}. Warnings: {counts['warning']}. Failed: {counts['failed']}.")
