"""How long scoring takes beside pandas merely reading the logs, and at ten times the logs.

python benchmarks/scoring.py [LOGS [flags of algoperf score]]

LOGS holds a folder for each submission. Without it, logs are generated.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import ratios

from algoperf.definitions import load_definition
from algoperf.rules import RULES

ROUNDS = 3
COPIES = 10
ROWS = 60
EVALS = "eval_measurements.csv"
# In a process of its own, or the peak memory of every later child would start from pandas'.
READ_WITH_PANDAS = """
import sys, time, pandas
paths = sys.stdin.read().splitlines()
began = time.perf_counter()
for path in paths:
    pandas.read_csv(path)
print(time.perf_counter() - began)
"""


def generate(logs: Path) -> Path:
    """About as many logs as the first competition left, and about as large."""
    random, evals = np.random.default_rng(0), np.arange(1, ROWS + 1)
    others = [f"other_{number}" for number in range(12)]
    for workload in RULES["v1.0"].workloads:
        facts = load_definition(workload)
        header = ",".join(
            ["global_step", "score", f"validation/{facts.target_metric_name}", *others]
        )
        for submission, study, trial in itertools.product(range(27), range(3), range(1, 6)):
            folder = logs / f"s{submission}/study_{study}/{workload}_jax/trial_{trial}"
            folder.mkdir(parents=True)
            progress = (evals / ROWS / random.uniform(0.5, 1.5)) ** 0.1
            values = facts.validation_target_value * progress ** (
                1 if facts.higher_is_better else -1
            )
            seconds = evals / ROWS * facts.max_allowed_runtime_sec
            table = np.column_stack([evals, seconds, values, random.random((ROWS, len(others)))])
            np.savetxt(folder / EVALS, table, "%.16g", ",", header=header, comments="")
            (folder / "hparams.json").write_text(f'{{"learning_rate": {random.random()}}}')
    return logs


def read_with_pandas(paths: list[Path]) -> float:
    """Only the loop is timed: not the import, nor the search for the files."""
    command, names = [sys.executable, "-c", READ_WITH_PANDAS], "\n".join(map(str, paths))
    return float(subprocess.check_output(command, input=names, text=True))


def score(logs: Path, scratch: Path, flags: tuple[str, ...]) -> tuple[float, float]:
    """Seconds and peak MiB of the whole command."""
    command = ["-m", "algoperf", "score", str(logs), "--noreport", f"--output_dir={scratch}/out"]
    with (scratch / "output").open("w+") as output:
        began = time.perf_counter()
        child = subprocess.Popen([sys.executable, *command, *flags], stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
    if status:
        sys.exit((scratch / "output").read_text())
    return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main(given: str | None = None, *flags: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        logs = Path(given).resolve() if given else generate(scratch / "generated")
        paths = sorted(logs.rglob(EVALS))
        rounds = [(read_with_pandas(paths), *score(logs, scratch, flags)) for _ in range(ROUNDS)]
        turns = [(seconds, reading) for reading, seconds, _ in rounds]
        ratios.show(f"Scoring {len(paths):,} logs, over pandas.read_csv", turns, "s", "1.5x")
        (scratch / "many").mkdir()
        for copy in range(COPIES):
            for submission in logs.iterdir():
                (scratch / "many" / f"{copy}_{submission.name}").symlink_to(submission)
        more = score(scratch / "many", scratch, flags)
        for index, (figure, unit) in enumerate([("time", "s"), ("memory", "MiB")]):
            turns = [(more[index], usual[index]) for _, *usual in rounds]
            ratios.show(f"Its {figure} for {COPIES} times the logs", turns, unit, f"{COPIES}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
