"""The share of a 1 ms step that two ranks spend on keeping their clocks in step.

    python benchmarks/rank_clock.py pytorch|jax

A step is 1 ms of spinning. The time in `Clock.tick` includes waiting for the other rank.
"""

import sys
import time

import ratios

from algoperf import engines
from algoperf.engines import launcher, placement
from algoperf.engines.base import Engine
from algoperf.harness.budget import ExampleBudget, TimeBudget
from algoperf.harness.clock import Clock
from algoperf.harness.interrupts import Interrupts

STEP_SEC, TURNS = 1e-3, 5


def cost_of_a_tick(engine: Engine, exchange_period: float, steps: int) -> float:
    clock, spent = Clock(engine, Interrupts(), time.perf_counter, exchange_period), 0.0
    clock.start()
    for _ in range(steps):
        end = time.perf_counter() + STEP_SEC
        while (began := time.perf_counter()) < end:
            pass
        clock.tick()
        spent += time.perf_counter() - began
    return 1e6 * sum(engine.gather(spent)) / engine.world_size / steps


def main(framework: str) -> int:
    if not placement.is_launched():
        job = launcher.Job(framework, 2, 1, 0, placement.LOOPBACK, placement.free_port(), None)
        return launcher.launch(job, sys.argv)
    engine = engines.start_engine(framework)
    cases = {
        "a step": (ExampleBudget.exchange_period, 3000),
        "a step with evals 10 s apart": (TimeBudget(60, 10).exchange_period, 1000),
        "a step if they met after each": (0.0, 100),
    }
    for name, case in cases.items():
        turns = [(cost_of_a_tick(engine, *case), 1e6 * STEP_SEC) for _ in range(TURNS)]
        if engine.is_main:
            goal = "0.02x" if case[0] else ""
            ratios.show(f"Two {framework} ranks' clocks, over {name}", turns, "µs", goal)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
