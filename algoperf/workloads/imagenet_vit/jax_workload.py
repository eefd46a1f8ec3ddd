"""The vision transformer, in JAX."""

import functools

import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from algoperf.workloads.imagenet_vit import base
from algoperf.workloads.images.jax_base import JaxImages
from algoperf.workloads.jax_dropout import dropout

_XAVIER = nn.initializers.xavier_uniform()
_Attention = functools.partial(nn.MultiHeadDotProductAttention, kernel_init=_XAVIER)
_LayerNorm = functools.partial(nn.LayerNorm, base.LAYER_NORM_EPSILON)
_MlpLayer = functools.partial(
    nn.Dense, kernel_init=_XAVIER, bias_init=nn.initializers.normal(base.MLP_BIAS_STDDEV)
)


class MlpBlock(nn.Module):
    hidden_width: int
    gated: bool = False

    @nn.compact
    def __call__(self, x: Array, rate: float | Array) -> Array:
        hidden = nn.gelu(_MlpLayer(self.hidden_width)(x), approximate=True)
        if self.gated:
            hidden = hidden * _MlpLayer(self.hidden_width)(hidden)
        return _MlpLayer(x.shape[-1])(dropout(self, hidden, rate))


class Block(nn.Module):
    config: base.Architecture

    @nn.compact
    def __call__(self, x: Array, rate: float | Array) -> Array:
        config = self.config
        attention = _Attention(config.heads, name="MultiHeadDotProductAttention_1")
        mlp = MlpBlock(config.mlp_width, config.use_glu, name="MlpBlock_3")
        first_norm, second_norm = _LayerNorm(name="LayerNorm_0"), _LayerNorm(name="LayerNorm_2")
        if config.use_post_layer_norm:
            x = first_norm(x + dropout(self, attention(x), rate))
            return second_norm(x + dropout(self, mlp(x, rate), rate))
        x = x + dropout(self, attention(first_norm(x)), rate)
        return x + dropout(self, mlp(second_norm(x), rate), rate)


class Encoder(nn.Module):
    config: base.Architecture

    @nn.compact
    def __call__(self, x: Array, rate: float | Array) -> Array:
        for index in range(self.config.blocks):
            x = Block(self.config, name=f"encoderblock_{index}")(x, rate)
        return x if self.config.use_post_layer_norm else _LayerNorm(name="encoder_layernorm")(x)


class MAPHead(nn.Module):
    """Multi-head attention pooling."""

    config: base.Architecture

    @nn.compact
    def __call__(self, x: Array) -> Array:
        probe = self.param("probe", _XAVIER, (1, 1, self.config.width))
        pooled = _Attention(self.config.heads)(jnp.tile(probe, (len(x), 1, 1)), x)[:, 0]
        return pooled + MlpBlock(self.config.mlp_width)(_LayerNorm()(pooled), 0.0)


class ViT(nn.Module):
    config: base.Architecture

    @nn.compact
    def __call__(self, images: Array, rate: float | Array) -> Array:
        config, patch = self.config, (self.config.patch_size,) * 2
        grid = nn.Conv(config.width, patch, patch, "VALID", name="conv_patch_extract")(images)
        x = grid.reshape(len(grid), -1, config.width) + base.position_code(*grid.shape[1:])
        x = Encoder(config, name="Transformer")(dropout(self, x, rate), rate)
        pooled = MAPHead(config)(x) if config.use_map else x.mean(axis=1)
        hidden = nn.tanh(nn.Dense(config.width, name="pre_logits")(pooled))
        return nn.Dense(config.classes, kernel_init=nn.initializers.zeros, name="head")(hidden)


class Workload(base.Transformer, JaxImages):
    model_class = ViT
