"""A small classifier on generated points. Put your own model, loss and data in their places."""

from typing import Any

import jax
import numpy as np
import optax
from flax import linen as nn


def model(width: int) -> nn.Module:
    """For an nnx module, also take the argument `rngs`."""
    hidden = nn.Dense(width), nn.gelu, nn.Dense(width), nn.gelu
    return nn.Sequential([*hidden, nn.Dense(2)])


def loss(outputs: jax.Array, targets: jax.Array, label_smoothing: float) -> jax.Array:
    """A value for each example or token. To leave some out, return (losses, weights)."""
    shares = optax.smooth_labels(jax.nn.one_hot(targets, outputs.shape[-1]), label_smoothing)
    return optax.softmax_cross_entropy(outputs, shares)


def dataset(split: str, examples: int) -> Any:
    """Pairs or dicts, by index or as a stream. Where lengths differ, also define collate(items)."""
    generator = np.random.default_rng(["train", "validation", "test"].index(split))
    points = generator.normal(size=(examples, 3))
    return [(point, int(point.prod() > 0)) for point in points]


def metrics(outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """Of a whole split. The loss is logged without it."""
    return {"accuracy": np.mean(outputs.argmax(-1) == targets)}
