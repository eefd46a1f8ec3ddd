"""Dropout whose rate is an argument of the forward pass."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import linen as nn

from algoperf import spec


def dropout(
    module: nn.Module, x: jax.Array, rate: float | jax.Array, shared: Sequence[int] = ()
) -> jax.Array:
    """Unlike `nn.Dropout`, this takes a traced rate. A plain 0 draws nothing, and needs no key.

    One draw serves all positions along the `shared` axes.
    """
    if not isinstance(rate, jax.Array) and rate == 0:
        return x
    shape = [1 if axis in shared else size for axis, size in enumerate(x.shape)]
    kept = jax.random.bernoulli(module.make_rng("dropout"), 1 - rate, shape)
    return x * jnp.where(kept, jnp.divide(1, 1 - rate), 0)


def apply(
    model: nn.Module,
    params: spec.ParameterContainer,
    inputs: spec.Tensor,
    mode: spec.ForwardPassMode,
    rng: spec.RandomState,
    rate: float | jax.Array,
) -> spec.Tensor:
    """Calls `model(inputs, rate)`, with a rate of 0 in an eval."""
    training = mode == spec.ForwardPassMode.TRAIN
    rngs = {"dropout": rng} if training and rng is not None else None
    return model.apply({"params": params}, inputs, rate if training else 0.0, rngs=rngs)
