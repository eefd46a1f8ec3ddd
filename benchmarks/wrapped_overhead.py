"""Time a step of wrapped AdamW, over the template's, which is AdamW against the function API.

    python benchmarks/wrapped_overhead.py pytorch|jax

Both train the full-size MNIST model on one generated batch of 16: the smallest step there is, where
a wrapper shows most. They take turns, so that a drifting machine favours neither.
"""

import argparse
import collections
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import ratios

from algoperf import engines, random_utils
from algoperf.definitions import load_definition
from algoperf.loader.sources import resolve
from algoperf.workloads import build_workload

BATCH = 16
TURNS = 60
STEPS_A_TURN = 100
POINT = {
    "learning_rate": 1e-3,
    "one_minus_beta1": 0.1,
    "beta2": 0.999,
    "weight_decay": 0.1,
    "warmup_factor": 0.05,
    "label_smoothing": 0.1,
    "dropout_rate": 0.0,
}


def timer(algorithm: str, framework: str) -> Callable[[int], float]:
    """A function that takes a turn, and returns its µs a step."""
    engine = engines.start_engine(framework)
    definition = load_definition("mnist", overrides={"step_hint": TURNS * STEPS_A_TURN})
    workload = build_workload(definition, framework)
    generator, rng = np.random.default_rng(0), random_utils.PRNGKey(0)
    images = generator.normal(size=(BATCH, 784)).astype(np.float32)
    labels = generator.integers(10, size=BATCH)
    batch = engine.place(workload.lay_out({"inputs": images, "targets": labels}))
    submission = resolve(algorithm, framework).load()
    point = collections.namedtuple("Point", list(POINT))(**POINT)
    params, model_state = workload.init_model_fn(rng)
    state: Any = submission.init_optimizer_state(workload, params, model_state, point, rng)

    def take(turn: int) -> float:
        nonlocal state, params, model_state
        began = time.perf_counter()
        for step in range(turn * STEPS_A_TURN, (turn + 1) * STEPS_A_TURN):
            state, params, model_state = submission.update_params(
                workload=workload,
                current_param_container=params,
                current_params_types=None,
                model_state=model_state,
                hyperparameters=point,
                batch=batch,
                loss_type=None,
                optimizer_state=state,
                eval_results=[],
                global_step=step,
                rng=rng,
            )
        engine.wait()
        return 1e6 * (time.perf_counter() - began) / STEPS_A_TURN

    return take


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=("pytorch", "jax"))
    framework = parser.parse_args().framework
    wrapped, by_hand = timer("adamw", framework), timer("template", framework)
    times = [(wrapped(turn), by_hand(turn)) for turn in range(TURNS)][1:]
    ratios.show(f"A wrapped {framework} step, over one by hand", times, "µs", "1.05x")


if __name__ == "__main__":
    main()
