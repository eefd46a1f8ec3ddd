"""`algoperf calibrate`."""

from collections.abc import Sequence
from typing import Any

from algoperf.cli import flags
from algoperf.cli.main import resumable, show_logs
from algoperf.comparison.calibration.settings import CalibrateSettings
from algoperf.errors import InputError

_USAGE = """
    Finds a target and a budget for a workload at mini scale, by tuning a baseline algorithm on it.
    `algoperf compare` does the same for a workload that has no target.

    Usage: algoperf calibrate WORKLOAD [flags]

    WORKLOAD is a name from `algoperf list`, or a definition's YAML file. If you repeat the command,
    it runs only the missing trials. The exit status is 1 if no budget gives a usable target.
"""


def main(arguments: Sequence[str]) -> int:
    values, words = flags.parse(CalibrateSettings, arguments or ["--help"], _USAGE)
    if len(words) + bool(values.get("workload")) > 1:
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
        baseline, target = f"Tuned {record['baseline']}", f"{record['metric']} {attempt['target']}"
        found = f"{baseline} reaches {target} at {_shares(attempt['shares'])} of the budget."
        if checks := attempt["fresh_shares"]:
            hits = list(filter(None, checks))
            found = (
                f"{baseline} ends on {target} after {attempt['schedule_steps']:,} steps. With the "
                f"whole budget, {len(hits)} of {len(checks)} fresh seeds reach that, at "
                f"{_shares(hits)} of it."
            )
        print(f"{attempt['step_hint']:,} steps: {attempt['problem'] or found}")


def _shares(shares: list[float | None]) -> str:
    return ", ".join(f"{share:.0%}" for share in sorted(filter(None, shares)))
