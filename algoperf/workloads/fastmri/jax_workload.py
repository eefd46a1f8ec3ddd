"""The U-Net, in JAX."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from algoperf.workloads import jax_base
from algoperf.workloads.fastmri import base
from algoperf.workloads.jax_dropout import dropout

_POSITIONS = (1, 2)


def _activate(x: Array, config: base.Architecture) -> Array:
    return nn.tanh(x) if config.use_tanh else nn.leaky_relu(x, base.LEAKY_SLOPE)


def _instance_norm(x: Array) -> Array:
    centred = x - x.mean(_POSITIONS, keepdims=True)
    variance = (centred**2).mean(_POSITIONS, keepdims=True)
    return centred * jax.lax.rsqrt(variance + base.INSTANCE_NORM_EPSILON)


def _halve(x: Array) -> Array:
    """An average pool. XLA differentiates this far better on a CPU than it does a window."""
    count, rows, columns, channels = len(x), x.shape[1] // 2, x.shape[2] // 2, x.shape[3]
    return (
        x[:, : 2 * rows, : 2 * columns].reshape(count, rows, 2, columns, 2, channels).mean((2, 4))
    )


class ConvBlock(nn.Module):
    channels: int
    config: base.Architecture

    @nn.compact
    def __call__(self, x: Array, rate: float | Array) -> Array:
        for _ in range(2):
            x = nn.Conv(self.channels, (3, 3), use_bias=False)(x)
            if self.config.use_layer_norm:
                x = nn.LayerNorm(base.LAYER_NORM_EPSILON, reduction_axes=(*_POSITIONS, 3))(x)
            else:
                x = _instance_norm(x)
            x = dropout(self, _activate(x, self.config), rate, shared=_POSITIONS)
        return x


class TransposeConvBlock(nn.Module):
    channels: int
    config: base.Architecture

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = nn.ConvTranspose(self.channels, (2, 2), (2, 2), use_bias=False)(x)
        return _activate(_instance_norm(x), self.config)


class UNet(nn.Module):
    config: base.Architecture

    @nn.compact
    def __call__(self, images: Array, rate: float | Array) -> Array:
        config, x, skips = self.config, images[..., None], []
        for level in range(config.levels):
            skips.append(ConvBlock(config.width * 2**level, config)(x, rate))
            x = _halve(skips[-1])
        x = ConvBlock(config.width * 2**config.levels, config)(x, rate)
        for skip in reversed(skips):
            x = TransposeConvBlock(skip.shape[-1], config)(x)
            if x.shape != skip.shape:
                missing = [(0, want - have) for want, have in zip(skip.shape, x.shape, strict=True)]
                x = jnp.pad(x, missing, "reflect")
            x = ConvBlock(skip.shape[-1], config)(jnp.concatenate([x, skip], axis=-1), rate)
        return nn.Conv(1, (1, 1))(x)[..., 0]


class Workload(base.Reconstruction, jax_base.JaxWorkload):
    model_class = UNet
    output_layer = "Conv_0"

    def blank_inputs(self) -> Array:
        return jnp.zeros((1, *[2**self.num_pool_layers] * 2))
