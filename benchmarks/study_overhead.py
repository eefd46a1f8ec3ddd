"""What a comparison spends outside training and evals, and how long planning a large one takes.

    python benchmarks/study_overhead.py [flags of algoperf compare]

The first is NAdamW's first point, once on each of the nine mini workloads. Prepare the data first.
"""

import csv
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from algoperf.harness import records
from algoperf.studies.forecast import Forecast
from algoperf.studies.ledger import Ledger
from algoperf.studies.plan import Plan
from algoperf.studies.settings import CompareSettings


def overhead(folder: Path, flags: list[str]) -> None:
    command = ["compare", "nadamw", "--studies=1", "--trials=1", f"--experiment_dir={folder}"]
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "algoperf", *command, *flags], check=True)
    wall, useful = time.perf_counter() - began, 0.0
    for path in folder.glob("*/*/*/*/eval_measurements.csv"):
        *_, last = csv.DictReader(path.read_text().splitlines())
        useful += float(last["accumulated_submission_time"]) + float(last["accumulated_eval_time"])
    print(f"Outside training and evals: {1 - useful / wall:.1%} of {wall:.0f} s (goal 15%)")


def planning(folder: Path, example: records.TrialResult) -> None:
    settings = CompareSettings(
        algorithms=["adamw", "lion", "muon", "lamb"],
        workloads=["mnist"],
        studies=500,
        experiment_dir=str(folder),
    )

    def survey() -> tuple[Plan, Ledger, float]:
        began, plan = time.perf_counter(), Plan(settings)
        ledger = Ledger(plan, {"mnist": "generated"}, "1 core")
        Forecast(plan, ledger, jobs=1)
        return plan, ledger, time.perf_counter() - began

    plan, ledger, new = survey()
    ledger.tidy()
    for trial in plan.trials:
        trial.folder.mkdir()
        shutil.copy(example.folder / "result.json", trial.folder)
    began = time.perf_counter()
    for trial in plan.trials:
        (trial.folder / "result.json").read_bytes()
    reading, again = time.perf_counter() - began, survey()[2]
    print(
        f"Planning {len(plan.trials):,} trials: {new:.1f} s when new, and {again:.1f} s when all "
        f"are done, which is {again / reading:.0f}x the time to read their results"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        overhead(Path(scratch, "real"), sys.argv[1:])
        example = records.read_result(next(Path(scratch).glob("real/*/*/*/trial_1")))
        assert example
        planning(Path(scratch, "large"), example)


if __name__ == "__main__":
    main()
