"""The share of a 1 ms step that two ranks spend on keeping their clocks in step.

    python benchmarks/rank_clock.py pytorch|jax

A step is 1 ms of spinning. The time in `Clock.tick` includes waiting for the other rank. The
baseline exchanges the clocks after every step.
"""

import sys
import time

from algoperf import engines
from algoperf.engines import launcher, placement
from algoperf.engines.base import Engine
from algoperf.harness.budget import ExampleBudget
from algoperf.harness.clock import Clock
from algoperf.harness.interrupts import Interrupts

STEP_SEC, TURNS = 1e-3, 5


def share_of_a_step(engine: Engine, exchange_period: float, steps: int) -> float:
    clock, spent = Clock(engine, Interrupts(), time.perf_counter, exchange_period), 0.0
    clock.start()
    for _ in range(steps):
        end = time.perf_counter() + STEP_SEC
        while (began := time.perf_counter()) < end:
            pass
        clock.tick()
        spent += time.perf_counter() - began
    return sum(engine.gather(spent)) / engine.world_size / (steps * STEP_SEC)


def main(framework: str) -> int:
    if not placement.is_launched():
        job = launcher.Job(framework, 2, 1, 0, placement.LOOPBACK, placement.free_port(), None)
        return launcher.launch(job, sys.argv)
    engine = engines.start_engine(framework)
    cases = (ExampleBudget.exchange_period, 5000), (0.0, 200)
    turns = [[share_of_a_step(engine, *case) for case in cases] for _ in range(TURNS)]
    ours, always = (sorted(shares) for shares in zip(*turns, strict=True))
    if engine.is_main:
        print(
            f"{framework}: {ours[TURNS // 2]:.1%} of a step ({ours[0]:.1%} to {ours[-1]:.1%}; goal "
            f"2%), against {always[TURNS // 2]:.0%} for an exchange after every step"
        )
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
