"""Time a step in the harness, over a hand-written loop's.

    python benchmarks/step_overhead.py pytorch|jax [--data_dir=DIR]

Both train the full-size MNIST model at batch 16 with the bundled NAdamW, on the mini scale's real
digits, held in memory. The bare loop takes its turn in each of the harness's eval pauses, so that a
drifting machine favours neither. The harness's figure is its own clock's. First steps are left out.
"""

import argparse
import importlib
import itertools
import math
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from algoperf.data import store
from algoperf.harness.progress import Status, Watcher
from algoperf.harness.runner import run_trials
from algoperf.harness.settings import RunSettings
from algoperf.harness.submission import bundled_folder
from algoperf.workloads.mnist.preparation import DATASETS, read_split

BATCH = 16
WIDTH = 128
TURNS = 150
STEPS_A_TURN = 200
STEPS = TURNS * STEPS_A_TURN
RATE = 0.0017486387539278373
WARMUP = int(0.02 * STEPS)

Batches = Iterator[tuple[np.ndarray, np.ndarray]]


def batches(data_dir: Path, label_type: type) -> Batches:
    pixels, labels = read_split(store.open_prepared(DATASETS["mini"], data_dir).folder, "train")
    images = (pixels.astype(np.float32) / 255 - 0.1307) / 0.3081
    labels = labels.astype(label_type)
    generator = np.random.default_rng(0)
    while True:
        order = generator.permutation(len(labels))
        for start in range(0, len(order) - BATCH + 1, BATCH):
            rows = order[start : start + BATCH]
            yield images[rows], labels[rows]


def warmup_cosine(step: int) -> float:
    if step < WARMUP:
        return step / WARMUP
    return (1 + math.cos(math.pi * (step - WARMUP) / (STEPS - WARMUP))) / 2


def bare_pytorch(nadamw: Any, data_dir: Path) -> Callable[[int], None]:
    import torch

    from algoperf.workloads.mnist.pytorch_workload import Perceptron

    model = Perceptron(WIDTH)
    optimizer = nadamw.NAdamW(model.parameters(), RATE)
    stream = enumerate(batches(data_dir, np.int64))

    def train(steps: int) -> None:
        for step, (x, y) in itertools.islice(stream, steps):
            optimizer.zero_grad()
            logits = model(torch.from_numpy(x))
            torch.nn.functional.cross_entropy(logits, torch.from_numpy(y)).backward()
            optimizer.param_groups[0]["lr"] = RATE * warmup_cosine(step)
            optimizer.step()

    return train


def bare_jax(nadamw: Any, data_dir: Path) -> Callable[[int], None]:
    import jax
    import optax

    from algoperf.workloads.mnist.jax_workload import Perceptron

    model = Perceptron(WIDTH)
    optimizer = nadamw.nadamw(optax.warmup_cosine_decay_schedule(0.0, RATE, WARMUP, STEPS))
    stream = batches(data_dir, np.int32)
    params = model.init(jax.random.PRNGKey(0), next(stream)[0])
    state = optimizer.init(params)

    def loss(params: Any, x: Any, y: Any) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(model.apply(params, x), y).mean()

    def update(params: Any, state: Any, x: Any, y: Any) -> Any:
        updates, state = optimizer.update(jax.grad(loss)(params, x, y), state, params)
        return optax.apply_updates(params, updates), state

    compiled = jax.jit(update, donate_argnums=(0, 1))

    def train(steps: int) -> None:
        nonlocal params, state
        for x, y in itertools.islice(stream, steps):
            params, state = compiled(params, state, x, y)
        jax.block_until_ready(params)

    return train


class Turns(Watcher):
    """Collects (harness, bare) seconds a step."""

    def __init__(self, train_bare: Callable[[int], None]) -> None:
        self.times: list[tuple[float, float]] = []
        self._train_bare = train_bare
        self._step, self._seconds = 0, 0.0

    def paused(self, status: Status) -> None:
        steps = status.step - self._step
        began = time.perf_counter()
        self._train_bare(steps)
        bare = time.perf_counter() - began
        if self._step:
            self.times.append(((status.seconds - self._seconds) / steps, bare / steps))
        self._step, self._seconds = status.step, status.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=("pytorch", "jax"))
    parser.add_argument("--data_dir", type=Path, default=Path.home() / "data")
    flags = parser.parse_args()

    sys.path.append(str(bundled_folder()))
    nadamw = importlib.import_module(f"submission_{flags.framework}")
    turns = Turns((bare_jax if flags.framework == "jax" else bare_pytorch)(nadamw, flags.data_dir))
    config = {
        "model.width": WIDTH,
        "batch_size": BATCH,
        "step_hint": STEPS,
        "eval_period_steps": STEPS_A_TURN,
    }
    with tempfile.TemporaryDirectory() as folder:
        settings = RunSettings(
            framework=flags.framework,
            workload="mnist",
            scale="mini",
            tuning_ruleset="self",
            config=[f"{field}={value}" for field, value in config.items()],
            max_global_steps=STEPS,
            # Either would leave the next turn of one loop, and not the other's, with cold caches.
            skip_evals=True,
            save_checkpoints=False,
            data_dir=str(flags.data_dir),
            experiment_dir=folder,
        )
        run_trials(settings, turns)
    low, middle, high = statistics.quantiles([ours / bare for ours, bare in turns.times])
    ours, bare = (1e6 * statistics.median(times) for times in zip(*turns.times, strict=True))
    print(
        f"{flags.framework}: {middle:.2f}x a bare loop (quartiles {low:.2f} to {high:.2f}; goal "
        f"1.10); {ours:.0f} against {bare:.0f} µs a step"
    )


if __name__ == "__main__":
    main()
