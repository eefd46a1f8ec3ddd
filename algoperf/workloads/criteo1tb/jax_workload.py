"""DLRM and its loss in JAX."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from jax import Array

from algoperf import spec
from algoperf.datasets.criteo1tb.parsing import FEATURES, NUMBERS
from algoperf.workloads import jax_base
from algoperf.workloads.criteo1tb import base
from algoperf.workloads.jax_dropout import apply, dropout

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
    def init_variables(self, rng: Array) -> spec.ModelInitState:
        return Dlrm(self.architecture).init(rng, jnp.zeros((1, FEATURES)), 0.0)["params"], None

    def model_fn(
        self,
        params: spec.ParameterContainer,
        augmented_and_preprocessed_input_batch: Mapping[str, Array],
        model_state: None,
        mode: spec.ForwardPassMode,
        rng: spec.RandomState,
        update_batch_norm: bool,
        dropout_rate: float | Array = base.DROPOUT_RATE,
    ) -> tuple[spec.Tensor, None]:
        inputs = augmented_and_preprocessed_input_batch["inputs"]
        return apply(Dlrm(self.architecture), params, inputs, mode, rng, dropout_rate), None

    def loss_fn(
        self,
        label_batch: Array,
        logits_batch: Array,
        mask_batch: Array | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, Array]:
        """It ignores label smoothing, as the benchmark's does."""
        count = len(logits_batch)
        logits, labels = logits_batch.reshape(count), label_batch.reshape(count)
        mask = jnp.ones(count) if mask_batch is None else mask_batch.reshape(count)
        losses = optax.sigmoid_binary_cross_entropy(logits, labels) * mask
        return {"summed": losses.sum(), "n_valid_examples": mask.sum(), "per_example": losses}

    def parameter_type(self, path: Sequence[str]) -> spec.ParameterType:
        if path[0] == "embedding_table":
            return spec.ParameterType.EMBEDDING
        if path[0].startswith("LayerNorm"):
            return spec.ParameterType[f"LAYER_NORM_{path[-1].upper()}"]
        return super().parameter_type(path)

    def is_output_params(self, param_key: spec.ParameterKey) -> bool:
        return param_key == f"Dense_{len(self.mlp_bottom_dims) + len(self.mlp_top_dims) - 1}"
