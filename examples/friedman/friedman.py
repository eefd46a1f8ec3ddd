"""Regression on generated data: Friedman's first function of ten inputs, with noise."""

import numpy as np
from torch import nn


def model():
    return nn.Sequential(
        nn.Linear(10, 64), nn.GELU(), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 1)
    )


def loss(outputs, targets):
    return (outputs[:, 0] - targets) ** 2


def dataset(split):
    generator = np.random.default_rng(["train", "validation", "test"].index(split))
    x = generator.random((8000 if split == "train" else 1000, 10))
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2
    y += 10 * x[:, 3] + 5 * x[:, 4] + generator.normal(size=len(x))
    return list(zip(2 * x - 1, (y - 14) / 5, strict=True))
