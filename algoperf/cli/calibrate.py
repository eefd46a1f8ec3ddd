"""`algoperf calibrate`."""

from collections.abc import Sequence
from typing import Any

from algoperf.calibration.settings import CalibrateSettings
from algoperf.cli import flags
from algoperf.cli.main import resumable, show_logs
from algoperf.errors import InputError

_USAGE = """
    Finds a mini target and budget that tell a good optimizer from a bad one, with trials of the
    bundled NAdamW. Exits with 1 if there is none.

    Usage: algoperf calibrate WORKLOAD [flags]

    WORKLOAD is a name or a definition's YAML file. Running the command again does only what is
    missing.
"""


def main(arguments: Sequence[str]) -> int:
    if not arguments or flags.wants_help(arguments):
        print(flags.describe(CalibrateSettings, _USAGE))
        return 0
    values, words = flags.parse(CalibrateSettings, arguments)
    if len(words) + bool(values["workload"]) > 1:
        raise InputError("Name one workload, and give all else as --flag=value.")
    if words:
        values["workload"] = words[0]
    settings = CalibrateSettings(**values)
    # Imported late, so that help and mistakes in flags need no NumPy.
    from algoperf.calibration.procedure import Calibration
    from algoperf.calibration.writing import as_lines

    show_logs()
    calibration = Calibration(settings)
    with resumable():
        record = calibration.run()
    _show_checks(record)
    if fields := record["fields"]:
        what = "The definition now has" if settings.write else "With --write, the definition gets"
        print(f"{what}:\n\n{as_lines(fields)}")
    else:
        print("No budget passed. docs/mini.md says what to change in the workload.")
    print(f"Record: {calibration.record}")
    return int(not fields)


def _show_checks(record: dict[str, Any]) -> None:
    from rich import box
    from rich.table import Table

    from algoperf.cli.display import console

    proved = [attempt for attempt in record["attempts"] if attempt["checks"]]
    if not proved:
        return
    attempt = proved[-1]
    print(
        f"\n{record['workload']}: {record['metric']} {attempt['target']} within "
        f"{attempt['step_hint']:,} steps, with point {attempt['tuned_point']} as the tuned one"
    )
    table = Table("Framework", "Check", "Value", "Must be", "Result", box=box.SIMPLE_HEAD)
    for check in attempt["checks"]:
        value = "-" if check["value"] is None else f"{check['value']:.4g}"
        result = "passed" if check["passed"] else "failed"
        table.add_row(check["framework"], check["name"], value, check["rule"], result)
    console().print(table)
    seconds = ", ".join(f"{each:.1f} s in {name}" for name, each in attempt["seconds"].items())
    print(f"A whole trial on {record['resources']}: {seconds}.")
