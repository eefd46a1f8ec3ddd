"""The share of a 1 ms step that two ranks spend on keeping their clocks in step.

    python benchmarks/rank_clock.py pytorch|jax

A step is 1 ms of spinning. The time in `Clock.tick` includes waiting for the other rank.
"""

import sys
import time

import ratios

from algoperf import engines
from algoperf.engines import placement
from algoperf.engines.base import Engine
from algoperf.harness.trial.budget import Budget, Moment, TimeBudget
from algoperf.harness.trial.clock import Clock
from algoperf.harness.trial.interrupts import Interrupts
from algoperf.processes import launcher

STEP_SEC, TURN_SEC, TURNS = 1e-3, 10, 3


def cost_of_a_tick(engine: Engine, budget: Budget) -> float:
    """Over an eval period, or as much of it as a turn holds."""
    clock, spent, steps = Clock(engine, Interrupts(), time.perf_counter, budget.tolerance), 0.0, 0
    deadline = budget.next_deadline(Moment(0, 0.0))
    clock.start(deadline)
    while clock.elapsed < min(deadline, TURN_SEC):
        end = time.perf_counter() + STEP_SEC
        while (began := time.perf_counter()) < end:
            pass
        clock.tick()
        spent, steps = spent + time.perf_counter() - began, steps + 1
    return 1e6 * sum(engine.gather(spent)) / engine.world_size / steps


def cost_of_an_exchange(engine: Engine, count: int = 50) -> float:
    began = time.perf_counter()
    for _ in range(count):
        engine.maximum([0.0, 0.0])
    return 1e6 * (time.perf_counter() - began) / count


def main(framework: str) -> int:
    if not placement.is_launched():
        job = launcher.Job(workers=2)
        return launcher.launch(job, sys.argv)
    engine = engines.start_engine(framework)
    cases = {
        "a step": (lambda: cost_of_a_tick(engine, TimeBudget(1e4, 100)), "0.02x"),
        "a step with evals 10 s apart": (
            lambda: cost_of_a_tick(engine, TimeBudget(60, 10)),
            "0.02x",
        ),
        "a step if they met after each": (lambda: cost_of_an_exchange(engine), ""),
    }
    for name, (cost, goal) in cases.items():
        turns = [(cost(), 1e6 * STEP_SEC) for _ in range(TURNS)]
        if engine.is_main:
            ratios.show(f"Two {framework} ranks' clocks, over {name}", turns, "µs", goal)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
