"""How long `--help` takes, beside a Python that does nothing.

python benchmarks/startup.py
"""

import subprocess
import sys
import time
from pathlib import Path

import ratios

ROUNDS = 10
RUNNER = Path(__file__).parents[1] / "submission_runner.py"


def seconds(*arguments: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    rounds = [(seconds(str(RUNNER), "--help"), seconds("-c", "pass")) for _ in range(ROUNDS)]
    ratios.show("--help, over an empty Python", rounds, "s", "0.3 s")


if __name__ == "__main__":
    main()
