"""What a step costs when the submission does nothing; and when it only draws a batch of 16.

    python benchmarks/idle_step.py pytorch|jax [--data_dir=DIR]

The baseline is a loop that only calls the same two functions. Its batches are rows of an array.
"""

import argparse
import importlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import idle_submission
import numpy as np
import ratios
from step_overhead import batches
from turns import Loop, take_turns

TURNS, STEPS_A_TURN = 30, 2000


def placer(framework: str) -> Callable[[np.ndarray], Any]:
    if framework == "jax":
        import jax

        return jax.jit(lambda array: array)
    import torch

    return torch.from_numpy


def bare(framework: str, data_dir: Path) -> Loop:
    submission, place = importlib.reload(idle_submission), placer(framework)
    queue = ((place(x), place(y)) for x, y in batches(data_dir, np.int32))

    def loop(steps: int) -> float:
        began = time.perf_counter()
        for step in range(steps):
            batch = submission.data_selection(None, queue)
            submission.update_params(None, None, None, step, batch=batch)
        return time.perf_counter() - began

    return loop


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=("pytorch", "jax"))
    parser.add_argument("--data_dir", type=Path, default=Path.home() / "data")
    flags = parser.parse_args()
    for case, draws, goal in (("no batch", "", "30 µs"), ("a batch of 16", "yes", "100 µs")):
        os.environ["IDLE_DRAWS_BATCHES"] = draws
        (times,) = take_turns(
            {"bare": bare(flags.framework, flags.data_dir)},
            *(TURNS, STEPS_A_TURN, flags.data_dir),
            framework=flags.framework,
            submission_path=idle_submission.__file__,
        ).values()
        ratios.show(f"An idle {flags.framework} step with {case}, over a loop's", times, "µs", goal)


if __name__ == "__main__":
    main()
