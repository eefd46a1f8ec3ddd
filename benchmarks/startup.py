"""How long `--help` takes, beside a Python that does nothing.

python benchmarks/startup.py
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

ROUNDS = 20
RUNNER = Path(__file__).parents[1] / "submission_runner.py"


def seconds(*arguments: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    rounds = [(seconds(str(RUNNER), "--help"), seconds("-c", "pass")) for _ in range(ROUNDS)]
    ours, bare = (statistics.median(times) for times in zip(*rounds, strict=True))
    slowest = max(ours for ours, _ in rounds)
    print(
        f"--help: {ours:.3f} s (slowest {slowest:.3f} s; goal 0.3 s), {ours / bare:.1f}x an empty "
        f"Python's {bare:.3f} s"
    )


if __name__ == "__main__":
    main()
