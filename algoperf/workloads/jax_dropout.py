"""Dropout whose rate is an argument of the forward pass."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import linen as nn


def dropout(
    module: nn.Module, x: jax.Array, rate: float | jax.Array, shared: Sequence[int] = ()
) -> jax.Array:
    """Unlike `nn.Dropout`, this takes a traced rate. A plain 0 draws nothing, and needs no key.

    One draw serves all positions along the `shared` axes.
    """
    if not isinstance(rate, jax.Array) and rate == 0:
        return x
    shape = [1 if axis in shared else size for axis, size in enumerate(x.shape)]
    kept = _bernoulli(module.make_rng("dropout"), 1 - rate, shape)
    return x * jnp.where(kept, jnp.divide(1, 1 - rate), 0)


def _bernoulli(key: jax.Array, chance: float | jax.Array, shape: Sequence[int]) -> jax.Array:
    """The draws of `jax.random.bernoulli`, whose loop over whole arrays is slow on a CPU."""
    is_usual = jax.config.values["jax_threefry_partitionable"] and key.dtype == jnp.uint32
    is_usual &= key.shape == (2,) and not jax.config.values["jax_enable_x64"]
    if jax.default_backend() != "cpu" or not is_usual or math.prod(shape) >= 2**32:
        return jax.random.bernoulli(key, chance, shape)
    return _uniform(key, tuple(shape)) < chance


@functools.partial(jax.jit, static_argnums=1)  # So that each shape is traced once.
def _uniform(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Threefry-2x32 of each position (Salmon et al., 2011), unrolled so that XLA makes one pass."""
    words = key[0], key[1], key[0] ^ key[1] ^ 0x1BD11BDA
    x, y = words[0], jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape) + words[1]
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x += y
            y = x ^ (y << turn | y >> 32 - turn)
        x, y = x + words[group % 3], y + words[(group + 1) % 3] + group
    return ((x ^ y) >> 9).astype(jnp.float32) / 2**23
