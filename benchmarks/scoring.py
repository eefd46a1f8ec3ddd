"""How long scoring takes beside pandas merely reading the logs, and at ten times the logs.

python benchmarks/scoring.py LOGS [flags of algoperf score]

LOGS holds a folder for each submission. It needs pandas, which algoperf itself does not.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 3
COPIES = 10
# In a process of its own, or the peak memory of every later child would start from pandas'.
READ_WITH_PANDAS = """
import sys, time, pandas
paths = sys.stdin.read().splitlines()
began = time.perf_counter()
for path in paths:
    pandas.read_csv(path)
print(time.perf_counter() - began)
"""


def read_with_pandas(paths: list[Path]) -> float:
    """Only the loop is timed: not the import, nor the search for the files."""
    command, names = [sys.executable, "-c", READ_WITH_PANDAS], "\n".join(map(str, paths))
    return float(subprocess.check_output(command, input=names, text=True))


def score(logs: Path, scratch: Path, flags: list[str]) -> tuple[float, float]:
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


def main(logs: Path, flags: list[str]) -> None:
    paths = sorted(logs.rglob("eval_measurements.csv"))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        rounds = [(read_with_pandas(paths), *score(logs, scratch, flags)) for _ in range(ROUNDS)]
        reading, seconds, memory = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"{len(paths):,} logs: {seconds:.2f} s and {memory:.0f} MiB, {seconds / reading:.2f}x "
            f"the {reading:.2f} s of pandas.read_csv (goal 1.5x)"
        )
        (scratch / "many").mkdir()
        for copy in range(COPIES):
            for submission in logs.iterdir():
                (scratch / "many" / f"{copy}_{submission.name}").symlink_to(submission)
        more_seconds, more_memory = score(scratch / "many", scratch, flags)
        print(
            f"{COPIES * len(paths):,} logs: {more_seconds:.1f} s ({more_seconds / seconds:.1f}x) "
            f"and {more_memory:.0f} MiB ({more_memory / memory:.1f}x; goal {COPIES}x for both)"
        )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
