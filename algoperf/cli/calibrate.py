"""`algoperf calibrate`."""

from collections.abc import Sequence
from typing import Any

from algoperf.cli import flags
from algoperf.cli.main import resumable, show_logs
from algoperf.comparison.calibration.settings import CalibrateSettings
from algoperf.errors import InputError

_USAGE = """
    Tunes a baseline and takes a mini target and budget from it, as `algoperf compare` does for a
    workload with no target. Exits with 1 if it finds none.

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
    from algoperf.comparison.calibration.procedure import Calibration
    from algoperf.comparison.calibration.writing import as_lines

    show_logs()
    calibration = Calibration(settings)
    with resumable():
        record = calibration.run()
    _show_attempts(record)
    if fields := record["fields"]:
        what = "The definition now has" if settings.write else "With --write, the definition gets"
        print(f"{what}:\n\n{as_lines(fields)}")
    else:
        print("No budget passed. If the targets came too early, make the task harder.")
    print(f"Record: {calibration.record}")
    return int(not fields)


def _show_attempts(record: dict[str, Any]) -> None:
    print()
    for attempt in record["attempts"]:
        shares = ", ".join(f"{share:.0%}" for share in sorted(attempt["shares"]))
        found = (
            f"Tuned {record['baseline']} reaches {record['metric']} {attempt['target']} at "
            f"{shares} of the budget."
        )
        print(f"{attempt['step_hint']:,} steps: {attempt['problem'] or found}")
