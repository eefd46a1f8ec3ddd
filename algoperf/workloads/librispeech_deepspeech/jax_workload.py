"""DeepSpeech in Flax. Its classes have the benchmark's names, which name the parameters."""

from collections.abc import Callable

from flax import linen as nn
from jax import Array

from algoperf.definitions import Definition
from algoperf.workloads.jax_dropout import dropout
from algoperf.workloads.librispeech.jax_base import JaxSpeech
from algoperf.workloads.librispeech.jax_layers import (
    BatchNorm,
    Dense,
    LayerNorm,
    Pass,
    Subsample,
    masked,
    output_layer,
)
from algoperf.workloads.librispeech_deepspeech import jax_lstm


def _activation(config: Definition) -> Callable[[Array], Array]:
    return nn.tanh if config.use_tanh else nn.relu


def _normalise(config: Definition, x: Array, paddings: Array, how: Pass) -> Array:
    if config.layernorm_everywhere:
        return LayerNorm()(x)
    return BatchNorm(config.batch_norm_momentum)(x, paddings, how.use_running_statistics)


class BatchRNN(nn.Module):
    config: Definition

    @nn.compact
    def __call__(self, x: Array, paddings: Array, how: Pass) -> Array:
        weights = self.param("LSTM_0", jax_lstm.init_weights, self.config.width)
        return jax_lstm.bidirectional(weights, _normalise(self.config, x, paddings, how), paddings)


class FeedForwardModule(nn.Module):
    config: Definition

    @nn.compact
    def __call__(self, x: Array, paddings: Array, how: Pass) -> Array:
        x = Dense(self.config.width)(_normalise(self.config, x, paddings, how))
        return dropout(self, masked(_activation(self.config)(x), paddings), how.dropout_rate)


class DeepSpeech(nn.Module):
    config: Definition

    @nn.compact
    def __call__(self, inputs: Array, paddings: Array, how: Pass) -> tuple[Array, Array]:
        config = self.config
        x, paddings = Subsample(config, _activation(config))(inputs, paddings, how)
        x = dropout(self, x, how.dropout_rate)
        layers = [BatchRNN] * config.recurrent_layers
        for layer in (*layers, *[FeedForwardModule] * config.feed_forward_layers):
            update = layer(config)(x, paddings, how)
            x = x + update if config.enable_residual_connections else update
        if config.enable_decoder_layer_norm:
            x = LayerNorm()(x)
        return output_layer(config)(x), paddings


class Workload(JaxSpeech):
    model_class = DeepSpeech
