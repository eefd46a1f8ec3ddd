"""The layers that both speech models use, in Flax. In `paddings`, 1 marks a padded position."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from algoperf.definitions import Definition
from algoperf.workloads.librispeech import base, features

XAVIER = nn.initializers.xavier_uniform()
Dense = functools.partial(nn.Dense, kernel_init=XAVIER)


class Pass(NamedTuple):
    """How one forward pass is to go."""

    training: bool
    use_running_statistics: bool
    dropout_rate: float | Array
    """A plain 0 in an eval."""


def masked(x: Array, paddings: Array) -> Array:
    """Zero at padded frames. It selects, since a product would let NaN through."""
    return jnp.where(paddings[..., None] == 0, x, 0)


def output_layer(config: Definition) -> nn.Dense:
    return Dense(config.classes, bias_init=nn.initializers.constant(base.output_bias(config)))


def log_mel(audio: Array, paddings: Array) -> tuple[Array, Array]:
    """From [example, sample] of 16-bit values to normalised [example, frame, mel bin]."""
    signal = jnp.where(paddings == 0, audio, 0) / features.FULL_SCALE
    starts = features.HOP * np.arange(features.frame_count(audio.shape[1]))
    cut = functools.partial(
        jax.lax.dynamic_slice_in_dim, signal, slice_size=features.WINDOW, axis=1
    )
    frames = jax.vmap(cut, out_axes=1)(starts)
    earlier = jnp.concatenate([frames[..., :1], frames[..., :-1]], axis=-1)
    emphasised = frames - features.PREEMPHASIS * earlier
    spectrum = jnp.fft.rfft(emphasised * features.hann_window(), features.FFT_SIZE)
    power = spectrum.real**2 + spectrum.imag**2
    energy = jnp.matmul(power, features.mel_filters(), precision="highest")
    logarithm = jnp.log(jnp.maximum(energy, features.ENERGY_FLOOR))
    return (logarithm - features.MEAN) / features.STDDEV, paddings[:, starts]


def spec_augment(
    key: Array, x: Array, paddings: Array, frequency_masks: int, time_masks: int
) -> Array:
    _, frames, bins = x.shape
    lengths = (1 - paddings).sum(axis=1)
    time_key, bin_key = jax.random.split(key)
    widest = min(features.FREQUENCY_MASK_BINS, bins)
    in_time = _spans(time_key, time_masks, features.TIME_MASK_SHARE * lengths, lengths, frames)
    in_frequency = _spans(bin_key, frequency_masks, widest, jnp.full_like(lengths, bins), bins)
    return jnp.where(in_time[:, :, None] | in_frequency[:, None, :], 0, x)


def _spans(key: Array, count: int, widest: Array | int, lengths: Array, size: int) -> Array:
    """[example, position]: whether one of `count` random spans within `lengths` covers it."""
    for_width, for_start = jax.random.uniform(key, (2, count, len(lengths)))
    widths = jnp.floor(for_width * widest)
    starts = jnp.floor(for_start * (lengths - widths + 1))
    offsets = jnp.arange(size) - starts[..., None]
    return ((offsets >= 0) & (offsets < widths[..., None])).any(axis=0)


class Subsample(nn.Module):
    """The start of both models: features, their augmentation, then a quarter of the frames."""

    config: Definition
    activation: Callable[[Array], Array]

    @nn.compact
    def __call__(self, x: Array, paddings: Array, how: Pass) -> tuple[Array, Array]:
        config = self.config
        if config.log_mel:
            x, paddings = log_mel(x, paddings)
        if config.use_specaug and how.training:
            masks = config.freq_mask_count, config.time_mask_count
            x = spec_augment(self.make_rng("dropout"), x, paddings, *masks)
        x = x[..., None]
        for index in range(2):
            name = f"Conv2dSubsampling_{index}"
            x = nn.Conv(config.width, (3, 3), 2, kernel_init=XAVIER, name=name)(x)
            paddings = paddings[:, ::2]
            x = masked(self.activation(x), paddings[..., None])
        return Dense(config.width)(x.reshape(*paddings.shape, -1)), paddings


class LayerNorm(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        scale = self.param("scale", nn.initializers.zeros, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        centred = x - x.mean(axis=-1, keepdims=True)
        variance = (centred**2).mean(axis=-1, keepdims=True)
        return centred * jax.lax.rsqrt(variance + base.LAYER_NORM_EPSILON) * (1 + scale) + bias


class BatchNorm(nn.Module):
    """Over the real frames of all devices' examples; padded frames come out as 0.

    The running statistics move only if the caller has made `batch_stats` mutable.
    """

    momentum: float
    """The share of a batch's value in an update, as in PyTorch."""

    @nn.compact
    def __call__(self, x: Array, paddings: Array, use_running_statistics: bool) -> Array:
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.zeros, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_variance = self.variable("batch_stats", "var", jnp.ones, shape)
        x = masked(x, paddings)
        if use_running_statistics:
            mean, variance = running_mean.value, running_variance.value
        else:
            count = jnp.maximum((1 - paddings).sum(), 1)
            mean = x.sum(axis=(0, 1)) / count
            variance = (masked(x - mean, paddings) ** 2).sum(axis=(0, 1)) / count
            if self.is_mutable_collection("batch_stats") and not self.is_initializing():
                for running, value in ((running_mean, mean), (running_variance, variance)):
                    running.value += self.momentum * (jax.lax.stop_gradient(value) - running.value)
        gain = (1 + scale) * jax.lax.rsqrt(variance + base.BATCH_NORM_EPSILON)
        return masked((x - mean) * gain + bias, paddings)
