"""Time a step in the harness, over a hand-written loop's and over Lightning's `Trainer`'s.

    python benchmarks/step_overhead.py pytorch|jax [--data_dir=DIR]

All train the full-size MNIST model at batch 16 with the bundled NAdamW, on the mini scale's real
digits, held in memory. The second loop adds only what the submission API asks of any harness: in
PyTorch a masked loss for each example, and in JAX a placed batch and two keys a step.
Lightning has its logger, checkpoints and progress bar turned off.
"""

import argparse
import functools
import importlib
import itertools
import logging
import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import ratios
from turns import BATCH, WIDTH, Loop, take_turns

from algoperf import files
from algoperf.data import store
from algoperf.datasets import labelled_images
from algoperf.datasets.mnist.preparation import DATASETS

TURNS = 60
STEPS_A_TURN = 150
STEPS = TURNS * STEPS_A_TURN
RATE = 0.0017486387539278373
WARMUP = int(0.02 * STEPS)

Batches = Iterator[tuple[np.ndarray, np.ndarray]]


def batches(data_dir: Path, label_type: type) -> Batches:
    pixels, labels = labelled_images.read(store.open_prepared(DATASETS["mini"], data_dir).folder)[
        "train"
    ]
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


def bare_pytorch(nadamw: Any, data_dir: Path, follows_the_api: bool = False) -> Loop:
    import torch

    from algoperf.workloads.mnist.pytorch_workload import Perceptron

    model = Perceptron(WIDTH)
    optimizer = nadamw.NAdamW(model.parameters(), RATE)
    stream = enumerate(batches(data_dir, np.int64))

    def masked_loss(logits: Any, labels: Any) -> Any:
        mask = torch.ones(BATCH, dtype=torch.bool)
        losses = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
        return (losses * mask).sum() / mask.sum()

    loss = masked_loss if follows_the_api else torch.nn.functional.cross_entropy

    def train(steps: int) -> float:
        began = time.perf_counter()
        for step, (x, y) in itertools.islice(stream, steps):
            optimizer.zero_grad()
            loss(model(torch.from_numpy(x)), torch.from_numpy(y)).backward()
            optimizer.param_groups[0]["lr"] = RATE * warmup_cosine(step)
            optimizer.step()
        return time.perf_counter() - began

    return train


def lightning(nadamw: Any, data_dir: Path) -> Loop:
    import pytorch_lightning
    import torch

    from algoperf.workloads.mnist.pytorch_workload import Perceptron

    logging.disable(logging.WARNING)
    warnings.filterwarnings("ignore", module="pytorch_lightning")
    model, beginnings = Perceptron(WIDTH), []
    optimizer = nadamw.NAdamW(model.parameters(), RATE)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, warmup_cosine)
    stream = (tuple(map(torch.from_numpy, batch)) for batch in batches(data_dir, np.int64))

    class Module(pytorch_lightning.LightningModule):
        def training_step(self, batch: Any) -> torch.Tensor:
            beginnings.append(time.perf_counter())
            return torch.nn.functional.cross_entropy(model(batch[0]), batch[1])

        def optimizer_step(self, epoch: int, index: int, _: Any, closure: Any) -> None:
            closure()  # NAdamW leaves that to its caller.
            optimizer.step()

        def configure_optimizers(self) -> Any:
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def train(steps: int) -> float:
        """From the first step to the one after the last, so that its set-up is left out."""
        trainer = pytorch_lightning.Trainer(accelerator="cpu", max_steps=steps + 1, barebones=True)
        trainer.fit(Module(), stream)
        return beginnings[-1] - beginnings[-steps - 1]

    return train


def placed_and_with_keys(stream: Batches, block: int = 16) -> Batches:
    import jax

    place, unstack = jax.jit(lambda batch: batch), jax.jit(jax.numpy.unstack)
    while True:
        unstack(np.zeros((2 * block, 2), np.uint32))
        yield from [place(batch) for batch in itertools.islice(stream, block)]


def bare_jax(nadamw: Any, data_dir: Path, follows_the_api: bool = False) -> Loop:
    import jax
    import optax

    from algoperf.workloads.mnist.jax_workload import Perceptron

    model = Perceptron(WIDTH)
    optimizer = nadamw.nadamw(optax.warmup_cosine_decay_schedule(0.0, RATE, WARMUP, STEPS))
    stream = batches(data_dir, np.int32)
    params = model.init(jax.random.PRNGKey(0), next(stream)[0])
    state = optimizer.init(params)
    if follows_the_api:
        stream = placed_and_with_keys(stream)

    def loss(params: Any, x: Any, y: Any) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(model.apply(params, x), y).mean()

    def update(params: Any, state: Any, x: Any, y: Any) -> Any:
        updates, state = optimizer.update(jax.grad(loss)(params, x, y), state, params)
        return optax.apply_updates(params, updates), state

    compiled = jax.jit(update, donate_argnums=(0, 1))

    def train(steps: int) -> float:
        nonlocal params, state
        began = time.perf_counter()
        for x, y in itertools.islice(stream, steps):
            params, state = compiled(params, state, x, y)
        jax.block_until_ready(params)
        return time.perf_counter() - began

    return train


BARE, API = "a bare loop", "a bare API loop"
BASELINES: dict[str, dict[str, Callable[[Any, Path], Loop]]] = {
    "pytorch": {
        BARE: bare_pytorch,
        API: functools.partial(bare_pytorch, follows_the_api=True),
        "Lightning": lightning,
    },
    "jax": {BARE: bare_jax, API: functools.partial(bare_jax, follows_the_api=True)},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=("pytorch", "jax"))
    parser.add_argument("--data_dir", type=Path, default=Path.home() / "data")
    flags = parser.parse_args()

    sys.path.append(str(files.bundled("submissions") / "nadamw"))
    nadamw = importlib.import_module(f"submission_{flags.framework}")
    loops = {
        name: make(nadamw, flags.data_dir) for name, make in BASELINES[flags.framework].items()
    }
    times = take_turns(loops, TURNS, STEPS_A_TURN, flags.data_dir, framework=flags.framework)
    for name, turns in times.items():
        goal = "1.10x" if name == BARE else ""
        ratios.show(f"A {flags.framework} step, over {name}'s", turns, "µs", goal)


if __name__ == "__main__":
    main()
