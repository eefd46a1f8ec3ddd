"""The Conformer in Flax. Its classes have the benchmark's names, which name the parameters."""

import functools

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from algoperf.definitions import Definition
from algoperf.workloads.jax_dropout import dropout
from algoperf.workloads.librispeech import base, features
from algoperf.workloads.librispeech.jax_base import JaxSpeech
from algoperf.workloads.librispeech.jax_layers import (
    XAVIER,
    BatchNorm,
    Dense,
    LayerNorm,
    Pass,
    Subsample,
    masked,
    output_layer,
)


class FeedForwardModule(nn.Module):
    config: Definition

    @nn.compact
    def __call__(self, x: Array, paddings: Array, how: Pass) -> Array:
        config = self.config
        x = Dense(config.feed_forward_factor * config.width)(LayerNorm()(x))
        x = nn.gelu(x, approximate=True) if config.use_gelu else nn.swish(x)
        return masked(Dense(config.width)(x), paddings)


class QueryScaler(nn.Module):
    @nn.compact
    def __call__(self, queries: Array) -> Array:
        scale = self.param("scale", nn.initializers.zeros, queries.shape[-1:])
        return queries * (base.QUERY_SCALE * nn.softplus(scale))


class MultiHeadDotProductAttention(nn.Module):
    config: Definition

    @nn.compact
    def __call__(self, x: Array, paddings: Array) -> Array:
        config = self.config
        project = functools.partial(nn.DenseGeneral, kernel_init=XAVIER)
        by_head = (config.heads, config.width // config.heads)
        queries, keys, values = (project(by_head, name=n)(x) for n in ("query", "key", "value"))
        real_keys = paddings[:, None, None, :] == 0
        x = jax.nn.dot_product_attention(QueryScaler()(queries), keys, values, mask=real_keys)
        # The benchmark's "temperature" scales the result, not the logits.
        return project(config.width, axis=(-2, -1), name="out")(x * config.attention_temperature)


class MultiHeadedSelfAttention(nn.Module):
    config: Definition

    @nn.compact
    def __call__(self, x: Array, paddings: Array, how: Pass) -> Array:
        return MultiHeadDotProductAttention(self.config)(LayerNorm()(x), paddings)


class DepthwiseConvolution(nn.Module):
    """A sum of shifted copies. The gradient of XLA's grouped convolution is slow on a CPU."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        _, frames, width = x.shape
        kernel = self.param("kernel", XAVIER, (base.KERNEL, 1, width))
        x = jnp.pad(x, ((0, 0), (base.KERNEL // 2, base.KERNEL // 2), (0, 0)))
        terms = (x[:, shift : shift + frames] * kernel[shift] for shift in range(base.KERNEL))
        return functools.reduce(jnp.add, terms)


class ConvolutionBlock(nn.Module):
    config: Definition

    @nn.compact
    def __call__(self, x: Array, paddings: Array, how: Pass) -> Array:
        config = self.config
        x = LayerNorm()(x)
        x = masked(Dense(config.width)(x) * nn.sigmoid(Dense(config.width)(x)), paddings)
        x = DepthwiseConvolution(name="Conv_0")(x)
        x = BatchNorm(config.batch_norm_momentum)(x, paddings, how.use_running_statistics)
        x = nn.gelu(x, approximate=False) if config.use_gelu else nn.swish(x)
        return Dense(config.width)(x)


class ConformerBlock(nn.Module):
    config: Definition

    @nn.compact
    def __call__(self, x: Array, paddings: Array, how: Pass) -> Array:
        for branch, share in (
            (FeedForwardModule, 0.5),
            (MultiHeadedSelfAttention, 1),
            (ConvolutionBlock, 1),
            (FeedForwardModule, 0.5),
        ):
            x = x + share * dropout(self, branch(self.config)(x, paddings, how), how.dropout_rate)
        return LayerNorm()(x) if self.config.use_post_layer_norm else x


class Conformer(nn.Module):
    config: Definition

    @nn.compact
    def __call__(self, inputs: Array, paddings: Array, how: Pass) -> tuple[Array, Array]:
        config = self.config
        x, paddings = Subsample(config, nn.relu)(inputs, paddings, how)
        x = dropout(self, x + features.position_table(x.shape[1], config.width), how.dropout_rate)
        for _ in range(config.blocks):
            x = ConformerBlock(config)(x, paddings, how)
        return output_layer(config)(LayerNorm()(x)), paddings


class Workload(JaxSpeech):
    model_class = Conformer
