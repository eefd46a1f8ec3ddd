"""The language model in Flax, with the benchmark's parameter names."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from algoperf.data import stream
from algoperf.workloads import jax_base
from algoperf.workloads.finewebedu_lm import base
from algoperf.workloads.finewebedu_lm.base import Architecture

_NORMAL = nn.initializers.normal(base.STDDEV)
_Norm = functools.partial(nn.RMSNorm, base.EPSILON)
_MOST_KEPT_SCORES = 2**20  # Of a sequence.


def attention(queries: Array, keys: Array, values: Array) -> Array:
    """At full length the gradient computes the scores again. Kept, they would overfill 40 GB."""
    attend = functools.partial(jax.nn.dot_product_attention, scale=1.0, is_causal=True)
    _, length, heads, _ = queries.shape
    is_long = heads * length**2 > _MOST_KEPT_SCORES
    return (jax.checkpoint(attend) if is_long else attend)(queries, keys, values)


class CausalAttn(nn.Module):
    architecture: Architecture

    @nn.compact
    def __call__(self, x: Array) -> Array:
        settings = self.architecture

        def project(name: str) -> Array:
            shape = settings.heads, settings.width // settings.heads
            return nn.DenseGeneral(shape, use_bias=False, kernel_init=_NORMAL, name=name)(x)

        def direction(vectors: Array) -> Array:
            # Even channels come first in queries and keys alike, so scores do not change.
            turned = jnp.concatenate(base.rotated(vectors, settings.rotations()), axis=-1)
            length = jnp.linalg.norm(turned, axis=-1, keepdims=True)
            return (turned / (length + base.EPSILON)).astype(vectors.dtype)

        initial_scale = nn.initializers.constant(settings.initial_attention_scale)
        queries = direction(project("query")) * self.param("attn_scale", initial_scale, ())
        mixed = attention(queries, direction(project("key")), project("value"))
        return _into_residual(settings, "attn_out_proj")(mixed.reshape(x.shape))


class Mlp(nn.Module):
    architecture: Architecture

    @nn.compact
    def __call__(self, x: Array) -> Array:
        hidden = nn.Dense(2 * self.architecture.mlp_width, use_bias=False, kernel_init=_NORMAL)(x)
        return _into_residual(self.architecture)(nn.glu(hidden))


class Block(nn.Module):
    architecture: Architecture

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x += CausalAttn(self.architecture)(_Norm()(x))
        return x + Mlp(self.architecture)(_Norm()(x))


class Transformer(nn.Module):
    architecture: Architecture

    @nn.compact
    def __call__(self, tokens: Array, dropout_rate: float = 0.0) -> Array:
        """The model has no dropout."""
        settings = self.architecture
        embed = nn.Embed(settings.vocab_size, settings.width, embedding_init=_NORMAL, name="embed")
        x = embed(tokens.argmax(-1) if tokens.ndim == 3 else tokens)
        for index in range(settings.layers):
            x = Block(settings, name=f"blocks_{index}")(x)
        return embed.attend(_Norm(name="out_ln")(x))


def _into_residual(settings: Architecture, name: str | None = None) -> nn.Dense:
    initialise = nn.initializers.normal(settings.residual_stddev)
    return nn.Dense(settings.width, use_bias=False, kernel_init=initialise, name=name)


class Workload(base.LanguageModelling, jax_base.JaxWorkload):
    model_class = Transformer
    output_layer = "embed"
    has_dropout = False

    def blank_inputs(self) -> Array:
        return jnp.zeros((1, 1), jnp.int32)

    def in_parts(self, function: Callable[[stream.Batch], Array], batch: stream.Batch) -> Array:
        rows, length = batch["targets"].shape
        on_a_device = max(1, rows // jax.device_count())
        count = on_a_device // math.gcd(on_a_device, base.EVAL_ROWS)
        # A part takes every count-th row, so that rows stay on their devices.
        parts = jax.tree.map(lambda array: array.reshape(-1, count, length).swapaxes(0, 1), batch)
        return jax.lax.map(function, parts).swapaxes(0, 1).reshape(rows, length)
