"""Time a training step of a speech model in JAX and in PyTorch, with the bundled NAdamW.

    python benchmarks/speech_step.py librispeech_deepspeech [--scale=full] [--batch=2] [--seconds=5]

The batch is generated noise, a fifth of it padding, and stays on the device. Each framework has a
process of its own. They take turns, so that a drifting machine favours neither.
"""

import argparse
import itertools
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import ratios

from algoperf import engines, random_utils
from algoperf.datasets.librispeech import mini
from algoperf.definitions import Definition, load_definition
from algoperf.loader.sources import resolve
from algoperf.rules import FRAMEWORKS
from algoperf.workloads import build_workload
from algoperf.workloads.librispeech import features

SECONDS_A_TURN = 0.5
TOKENS_A_SECOND = 4

_step: Callable[[], None]


def generated_batch(definition: Definition, flags: argparse.Namespace) -> dict[str, tuple]:
    generator = np.random.default_rng(0)
    if definition.model.log_mel:
        length, tokens = flags.seconds * features.SAMPLE_RATE, flags.seconds * TOKENS_A_SECOND
        inputs = generator.normal(0, 1000, (flags.batch, length))
    else:
        length, tokens = definition.data.input_length, definition.data.target_length
        inputs = generator.normal(size=(definition.batch_size, length, mini.FEATURES))
    paddings = np.arange(length) >= np.linspace(1, 0.6, len(inputs))[:, None] * length
    targets = generator.integers(1, definition.model.classes, (len(inputs), tokens))
    return {
        "inputs": (np.float32(inputs), np.float32(paddings)),
        "targets": (np.float32(targets), np.zeros(targets.shape, np.float32)),
    }


def start(framework: str, flags: argparse.Namespace) -> None:
    """Sets up this process's `_step`, and takes the one that compiles."""
    global _step
    engine, steps = engines.start_engine(framework), itertools.count()
    definition = load_definition(flags.workload, flags.scale)
    workload, rng = build_workload(definition, framework), random_utils.PRNGKey(0)
    batch = engine.place(workload.lay_out(generated_batch(definition, flags)))
    submission = resolve("nadamw", framework).load()
    params, model_state = workload.init_model_fn(rng)
    state = submission.init_optimizer_state(workload, params, model_state, None, rng)

    def step() -> None:
        nonlocal state, params, model_state
        state, params, model_state = submission.update_params(
            workload=workload,
            current_param_container=params,
            current_params_types=None,
            model_state=model_state,
            hyperparameters=None,
            batch=batch,
            loss_type=None,
            optimizer_state=state,
            eval_results=[],
            global_step=next(steps),
            rng=rng,
        )
        engine.wait()

    _step = step
    step()


def take_turn() -> float:
    """Seconds a step."""
    began, steps = time.perf_counter(), 0
    while (spent := time.perf_counter() - began) < SECONDS_A_TURN:
        _step()
        steps += 1
    return spent / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("--scale", choices=("full", "mini"), default="full")
    parser.add_argument("--batch", type=int, default=2, help="at full scale")
    parser.add_argument("--seconds", type=int, default=5, help="of audio, at full scale")
    parser.add_argument("--turns", type=int, default=5)
    flags = parser.parse_args()

    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The two may share a GPU.
    pools = {
        framework: ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        for framework in FRAMEWORKS
    }
    for started in [pool.submit(start, framework, flags) for framework, pool in pools.items()]:
        started.result()
    turns = [
        {framework: pool.submit(take_turn).result() for framework, pool in pools.items()}
        for _ in range(flags.turns)
    ]
    name = f"A {flags.workload} step ({flags.scale}) in JAX, over PyTorch's"
    goal = "1.5x" if "deepspeech" in flags.workload else ""
    ratios.show(name, [(turn["jax"], turn["pytorch"]) for turn in turns], "s", goal)


if __name__ == "__main__":
    main()
