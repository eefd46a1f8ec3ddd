"""The time and the memory from starting Python to the end of step 1, over a bare script's.

    python benchmarks/first_step.py pytorch|jax [--data_dir=DIR]

Both take an AdamW step on the mini MNIST model, with real digits. It needs Linux.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import ratios

from algoperf.data import store
from algoperf.datasets import labelled_images
from algoperf.datasets.mnist.preparation import DATASETS

TURNS = 5
REPORT = """
import os, sys, time

def report():
    peak = open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
    print(time.monotonic(), peak, flush=True)
    os._exit(0)
"""
# The clock first stops after step 1, once the device has finished it.
HARNESS = """
from algoperf.cli.main import main
from algoperf.harness.trial.clock import Clock

stop = Clock.stop
Clock.stop = lambda clock: (stop(clock), report())
main()
"""
BARE_DATA = """
import numpy as np

data = np.load(sys.argv[1])
images = (data["pixels"].reshape(-1, 784) / np.float32(64) - 0.1307) / 0.3081
rows = np.random.default_rng(0).permutation(len(images))[:32]
x, y = images[rows], data["labels"][rows].astype(int)
"""
BARE = {
    "pytorch": """
import torch
from torch import nn

model = nn.Sequential(nn.Linear(784, 256), nn.Sigmoid(), nn.Linear(256, 10))
optimizer = torch.optim.AdamW(model.parameters())
nn.functional.cross_entropy(model(torch.from_numpy(x)), torch.from_numpy(y)).backward()
optimizer.step()
report()
""",
    "jax": """
import jax, optax
from flax import linen as nn

model = nn.Sequential([nn.Dense(256), nn.sigmoid, nn.Dense(10)])
params = jax.jit(model.init)(jax.random.key(0), x)
optimizer = optax.adamw(1e-3)

def loss(params, x, y):
    return optax.softmax_cross_entropy_with_integer_labels(model.apply(params, x), y).mean()

@jax.jit
def step(params, state, x, y):
    updates, state = optimizer.update(jax.grad(loss)(params, x, y), state, params)
    return optax.apply_updates(params, updates), state

jax.block_until_ready(step(params, optimizer.init(params), x, y))
report()
""",
}


def measure(script: str, *arguments: str) -> tuple[float, float]:
    """Seconds and megabytes."""
    began = time.monotonic()
    command = [sys.executable, "-c", REPORT + script, *arguments]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    ended, kibibytes = map(float, finished.stdout.split()[-2:])
    return ended - began, kibibytes * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=tuple(BARE))
    parser.add_argument("--data_dir", type=Path, default=Path.home() / "data")
    flags = parser.parse_args()
    framework = flags.framework
    pixels, labels = labelled_images.read(
        store.open_prepared(DATASETS["mini"], flags.data_dir).folder
    )["train"]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(digits := f"{folder}/digits.npz", pixels=pixels, labels=labels)
        run = (
            *("run", f"--framework={framework}", "--workload=mnist", "--scale=mini", "--overwrite"),
            *("--optimizer=adamw", f"--data_dir={flags.data_dir}", f"--experiment_dir={folder}"),
        )
        turns = [
            (measure(HARNESS, *run), measure(BARE_DATA + BARE[framework], digits))
            for _ in range(TURNS)
        ]
    for index, (figure, unit) in enumerate([("Time", "s"), ("Memory", "MB")]):
        pairs = [(ours[index], bare[index]) for ours, bare in turns]
        ratios.show(f"{figure} to {framework}'s step 1, over a bare script's", pairs, unit, "1.25x")


if __name__ == "__main__":
    main()
