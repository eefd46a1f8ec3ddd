"""A small classifier on generated points. Put your own model, loss and data in their places."""

from typing import Any

import numpy as np
import torch
from torch import nn


def model(width: int) -> nn.Module:
    """A new one on each call."""
    hidden = nn.Linear(3, width), nn.GELU(), nn.Linear(width, width), nn.GELU()
    return nn.Sequential(*hidden, nn.Linear(width, 2))


def loss(outputs: torch.Tensor, targets: torch.Tensor, label_smoothing: float) -> torch.Tensor:
    """A value for each example or token. To leave some out, return (losses, weights)."""
    return nn.functional.cross_entropy(
        outputs, targets, reduction="none", label_smoothing=label_smoothing
    )


def dataset(split: str, examples: int) -> Any:
    """Pairs or dicts, by index or as a stream. Where lengths differ, also define collate(items)."""
    generator = np.random.default_rng(["train", "validation", "test"].index(split))
    points = generator.normal(size=(examples, 3))
    return [(point, int(point.prod() > 0)) for point in points]


def metrics(outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """Of a whole split. The loss is logged without it."""
    return {"accuracy": np.mean(outputs.argmax(-1) == targets)}
