"""What a comparison spends outside training and evals, and how long planning a large one takes.

    python benchmarks/study_overhead.py [flags of algoperf compare]

The first is NAdamW's first point, once on each of the nine mini workloads. Prepare the data first.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ratios

from algoperf.harness import records
from algoperf.harness.logs import Table
from algoperf.studies.forecast import Forecast
from algoperf.studies.ledger import Ledger
from algoperf.studies.plan import Plan
from algoperf.studies.settings import CompareSettings


def overhead(folder: Path, flags: list[str]) -> None:
    command = ["compare", "nadamw", "--studies=1", "--trials=1", f"--experiment_dir={folder}"]
    began = time.time()
    subprocess.run([sys.executable, "-m", "algoperf", *command, *flags], check=True)
    ended = time.time()
    logs = [list(Table(path).rows())[-1] for path in folder.glob("*/*/*/*/eval_measurements.csv")]

    def total(kind: str) -> float:
        return sum(float(row[f"accumulated_{kind}_time"]) for row in logs)

    def written(name: str) -> list[float]:
        return [path.stat().st_mtime for path in folder.glob(f"*/*/*/*/{name}")]

    wall = ended - began
    outside = wall - total("submission") - total("eval")
    name = "A comparison's time outside training and evals, over all of it"
    ratios.show(name, [(outside, wall)], "s", "0.15x")
    parts = {
        "importing the framework and checking": min(written("flags_0.json")) - began,
        "checkpoints and logs": total("logging"),
        "the report": ended - max(written("result.json")),
    }
    parts["opening data, building models and the rest"] = outside - sum(parts.values())
    print("  " + "; ".join(f"{part} {seconds:.1f} s" for part, seconds in parts.items()))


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

    def reading() -> float:
        began = time.perf_counter()
        for trial in plan.trials:
            (trial.folder / "result.json").read_bytes()
        return time.perf_counter() - began

    name = f"Planning {len(plan.trials):,} finished trials, over reading their results"
    turns = [(survey()[2], reading()) for _ in range(3)]
    ratios.show(name, turns, f"s; {new:.1f} s when they are new", "seconds")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        overhead(Path(scratch, "real"), sys.argv[1:])
        example = records.read_result(next(Path(scratch).glob("real/*/*/*/trial_1")))
        assert example
        planning(Path(scratch, "large"), example)


if __name__ == "__main__":
    main()
