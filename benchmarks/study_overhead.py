"""What a comparison spends outside training and evals, and how long planning a large one takes.

    python benchmarks/study_overhead.py [arguments of algoperf compare]

The first is the comparison of `make demo`, unless arguments name another. Prepare the data first.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ratios

from algoperf.comparison.agenda import under_the_rules
from algoperf.comparison.plan import Plan, Trial
from algoperf.comparison.result_cache import ResultCache
from algoperf.comparison.settings import CompareSettings
from algoperf.comparison.study_file import with_study_file
from algoperf.runlog import records
from algoperf.runlog.curves import eval_rows

DEMO = str(Path(__file__).parents[1] / "examples" / "demo.yaml")


def overhead(folder: Path, arguments: list[str]) -> None:
    """In wall time. A trial that runs beside others adds its share."""
    if all(each.startswith("--") for each in arguments):
        arguments = [DEMO, *arguments]
    given = (each.removeprefix("--jobs=") for each in arguments if each.startswith("--jobs="))
    jobs = int(next(given, with_study_file(arguments[:1], {}).jobs or 1))
    command = [sys.executable, "-m", "algoperf", "compare", *arguments]
    began = time.time()
    subprocess.run([*command, f"--experiment_dir={folder}"], check=True)
    ended = time.time()
    logs = [eval_rows(path.parent)[-1] for path in folder.rglob("eval_measurements.csv")]

    def total(kind: str) -> float:
        return sum(float(row[f"accumulated_{kind}_time"]) for row in logs) / jobs

    def written(name: str) -> list[float]:
        return list(map(os.path.getmtime, folder.rglob(name)))

    wall = ended - began
    outside = wall - total("submission") - total("eval")
    name = "A comparison's time outside training and evals, over all of it"
    ratios.show(name, [(outside, wall)], "s", "0.15x")
    parts = {
        "importing the framework and checking": min(written("flags_0.json")) - began,
        "checkpoints and logs": total("logging"),
        "the report": ended - max(written("result.json")),
    }
    parts["opening data, building models, idle jobs and the rest"] = outside - sum(parts.values())
    print("  " + "; ".join(f"{part} {seconds:.1f} s" for part, seconds in parts.items()))


def planning(folder: Path, example: records.TrialResult) -> None:
    settings = CompareSettings(
        algorithms=["adamw", "lion", "muon", "lamb"],
        workloads=["mnist"],
        tuning_ruleset="external",
        studies=500,
        experiment_dir=str(folder),
    )

    def survey() -> tuple[list[Trial], ResultCache, float]:
        began, plan = time.perf_counter(), Plan(settings)
        trials, cache = (
            under_the_rules(plan).trials,
            ResultCache(plan, lambda _: "generated", "1 core"),
        )
        for trial in trials:
            cache.is_done(trial)
        return trials, cache, time.perf_counter() - began

    trials, cache, new = survey()
    cache.tidy(trial.run for trial in trials)
    for trial in trials:
        trial.folder.mkdir()
        meta_data = {"format_version": 1} | example.provenance | cache.wanted(trial.run)
        (trial.folder / "meta_data_0.json").write_text(json.dumps(meta_data))
        shutil.copy(example.folder / "result.json", trial.folder)

    def reading() -> float:
        began = time.perf_counter()
        for trial in trials:
            (trial.folder / "result.json").read_bytes()
        return time.perf_counter() - began

    name = f"Planning {len(trials):,} finished trials, over reading their results"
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
