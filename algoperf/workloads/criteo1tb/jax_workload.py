"""DLRM in JAX."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from algoperf import spec
from algoperf.datasets.criteo1tb.parsing import FEATURES, NUMBERS
from algoperf.workloads import jax_base
from algoperf.workloads.criteo1tb import base
from algoperf.workloads.jax_dropout import dropout

_BOTTOM_INIT = nn.initializers.glorot_uniform()
# This is not glorot_normal, which is truncated.
_TOP_INIT = nn.initializers.variance_scaling(1, "fan_avg", "normal")


class Dlrm(nn.Module):
    architecture: base.Architecture

    @nn.compact
    def __call__(self, inputs: Array, dropout_rate: float | Array) -> Array:
        settings = self.architecture
        dense = self._hidden(inputs[:, :NUMBERS], settings.mlp_bottom_dims, _BOTTOM_INIT, 0.0)
        initialise = nn.initializers.uniform(settings.embedding_scale)
        table = self.param("embedding_table", initialise, (settings.vocab_size, settings.embed_dim))
        rows = inputs[:, NUMBERS:].astype(jnp.int32) % settings.vocab_size
        embedded = self._norm(jnp.asarray(table)[rows])
        if settings.use_resnet:
            features = embedded.reshape(len(inputs), -1)
        else:
            vectors = jnp.concatenate([dense[:, None], embedded], axis=1)
            features = (vectors @ vectors.mT)[:, *np.triu_indices(vectors.shape[1])]
        *widths, logits = settings.mlp_top_dims
        joined = jnp.concatenate([dense, features], axis=1)
        # This comes before the output layer, since Flax numbers layers as they are made.
        hidden = self._hidden(joined, widths, _TOP_INIT, dropout_rate)
        return _linear(logits, _TOP_INIT)(hidden)

    def _hidden(
        self,
        x: Array,
        widths: Sequence[int],
        initialise: jax.nn.initializers.Initializer,
        last_dropout_rate: float | Array,
    ) -> Array:
        for index, width in enumerate(widths):
            branch = self._norm(nn.relu(_linear(width, initialise)(x)))
            if index == len(widths) - 1:
                branch = dropout(self, branch, last_dropout_rate)
            x = x + branch if self.architecture.use_resnet and index > 0 else branch
        return x

    def _norm(self, x: Array) -> Array:
        return nn.LayerNorm(base.NORM_EPSILON)(x) if self.architecture.use_layer_norm else x


def _linear(width: int, initialise: jax.nn.initializers.Initializer) -> nn.Dense:
    return nn.Dense(width, kernel_init=initialise, bias_init=nn.initializers.normal(width**-0.5))


class Workload(base.Clicks, jax_base.JaxWorkload):
    model_class = Dlrm

    def blank_inputs(self) -> Array:
        return jnp.zeros((1, FEATURES))

    def is_output_params(self, param_key: spec.ParameterKey) -> bool:
        return param_key == f"Dense_{len(self.mlp_bottom_dims) + len(self.mlp_top_dims) - 1}"
