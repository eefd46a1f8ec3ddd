"""Whether memory, or the cost of logging a row, grows over a million steps and over 50 trials.

    python benchmarks/growth.py pytorch|jax [--data_dir=DIR]

Each figure sets the last fifth of a run against its second fifth. So that the machine's drift does
not pass for growth, times are in units of a fixed job, done right after each eval. It needs Linux.
"""

import argparse
import collections
import itertools
import json
import os
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ratios

from algoperf.harness.runner import run_trials
from algoperf.harness.settings import RunSettings
from algoperf.harness.trial.progress import Status, Watcher
from algoperf.runlog.curves import eval_rows
from algoperf.runlog.records import TrialResult

STEPS, EVALS, LOG_PERIOD, TRIALS = 1_000_000, 100, 10, 50
GOAL = "1x"


class Readings(Watcher):
    def __init__(self) -> None:
        self.megabytes: list[float] = []
        self.by_trial: dict[int, float] = {}
        self.yardsticks: dict[int, list[float]] = collections.defaultdict(list)

    def paused(self, status: Status) -> None:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        self.megabytes.append(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)
        self.by_trial[status.trial] = self.megabytes[-1]
        began = time.perf_counter()
        json.dumps([{"step": step, "loss": step / 7} for step in range(2000)])
        self.yardsticks[status.trial].append(time.perf_counter() - began)


def late_and_early(readings: Sequence[float]) -> list[tuple[float, float]]:
    fifth = len(readings) // 5
    return list(zip(readings[-fifth:], readings[fifth:], strict=False))


def logging_times(trial: TrialResult, readings: Readings) -> list[float]:
    """After each eval but the last, in yardsticks. They include the checkpoint."""
    rows = eval_rows(trial.folder)
    totals = [float(row["accumulated_logging_time"]) for row in rows]
    pairs = zip(itertools.pairwise(totals), readings.yardsticks[trial.trial], strict=False)
    return [(after - before) / yardstick for (before, after), yardstick in pairs]


def many_steps(flags: dict[str, Any]) -> None:
    os.environ.update(IDLE_DRAWS_BATCHES="yes", IDLE_LOG_PERIOD=str(LOG_PERIOD))
    settings = RunSettings(
        **flags,
        submission_path=str(Path(__file__).with_name("idle_submission.py")),
        tuning_ruleset="self",
        config=[f"step_hint={STEPS}", f"eval_period_steps={STEPS // EVALS}"],
        max_global_steps=STEPS,
    )
    (trial,) = run_trials(settings, readings := Readings())
    assert trial.global_step == STEPS, trial.error
    times = logging_times(trial, readings)
    name = f"over {STEPS:,} {settings.framework} steps"
    ratios.show(f"Memory {name}", late_and_early(readings.megabytes), "MB", GOAL)
    ratios.show(f"Logging {name}", late_and_early(times), "yardsticks", GOAL)


def many_trials(flags: dict[str, Any]) -> None:
    settings = RunSettings(**flags, submission_path="adamw", num_tuning_trials=TRIALS)
    trials = run_trials(settings, readings := Readings())
    assert not any(trial.error for trial in trials)
    times = [statistics.mean(logging_times(trial, readings)) for trial in trials]
    name = f"over {TRIALS} {settings.framework} trials"
    ratios.show(f"Memory {name}", late_and_early([*readings.by_trial.values()]), "MB", GOAL)
    ratios.show(f"Logging {name}", late_and_early(times), "yardsticks", GOAL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=("pytorch", "jax"))
    parser.add_argument("--data_dir", default="~/data")
    flags = vars(parser.parse_args()) | {"workload": "mnist", "scale": "smoke", "rng_seed": 0}
    for measure in (many_steps, many_trials):
        with tempfile.TemporaryDirectory() as folder:
            measure(flags | {"experiment_dir": folder})


if __name__ == "__main__":
    main()
