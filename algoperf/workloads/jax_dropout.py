"""Dropout for JAX models. Unlike `nn.Dropout`, it takes a traced rate."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array


def dropout(module: nn.Module, x: Array, rate: float | Array, shared: Sequence[int] = ()) -> Array:
    """One draw serves all positions along the `shared` axes."""
    if not isinstance(rate, Array) and rate == 0:
        return x
    shape = [1 if axis in shared else size for axis, size in enumerate(x.shape)]
    kept = jax.random.bernoulli(module.make_rng("dropout"), 1 - rate, shape)
    return x * jnp.where(kept, jnp.divide(1, 1 - rate), 0)
