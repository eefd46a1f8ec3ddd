"""A user's Flax module as a workload."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from flax import linen as nn

from algoperf import spec
from algoperf.errors import InputError
from algoperf.spec import ParameterType
from algoperf.workloads import jax_base
from algoperf.workloads.own import data
from algoperf.workloads.own.base import OwnWorkload
from algoperf.workloads.own.source import accepted

# By a part of the layer's name: the types of its weight and of its bias.
_TYPES = {
    "conv": (ParameterType.CONV_WEIGHT, ParameterType.BIAS),
    "batchnorm": (ParameterType.BATCH_NORM_SCALE, ParameterType.BATCH_NORM_BIAS),
    "norm": (ParameterType.LAYER_NORM_SCALE, ParameterType.LAYER_NORM_BIAS),
    "embed": (ParameterType.EMBEDDING, ParameterType.BIAS),
    "query": (ParameterType.ATTENTION_Q, ParameterType.ATTENTION_BIAS),
    "key": (ParameterType.ATTENTION_K, ParameterType.ATTENTION_BIAS),
    "value": (ParameterType.ATTENTION_V, ParameterType.ATTENTION_BIAS),
    "": (ParameterType.WEIGHT, ParameterType.BIAS),
}


class Workload(OwnWorkload, jax_base.JaxWorkload):
    @functools.cached_property
    def _model(self) -> nn.Module:
        model = self.source.model()
        if not isinstance(model, nn.Module):
            raise InputError(
                f"{self.source.path}: model must return a flax.linen.Module, not this "
                f"{type(model).__name__}."
            )
        return model

    def init_variables(self, rng: jax.Array) -> spec.ModelInitState:
        inputs = data.examples_at(self.source, "train", [0])["inputs"]
        variables = self._model.init(rng, inputs, **accepted(self._model.__call__, train=False))
        params: Any = variables.pop("params")
        # In the order of their use, which JAX is about to sort away.
        self._layers: list[str] = list(params)
        return params, variables or None

    def parameter_type(self, path: Sequence[str]) -> ParameterType:
        layer = "".join(path[-2:-1]).lower().replace("_", "")
        weight, bias = next(types for part, types in _TYPES.items() if part in layer)
        return bias if "bias" in path[-1] else weight

    def model_fn(
        self,
        params: spec.ParameterContainer,
        augmented_and_preprocessed_input_batch: Mapping[str, Any],
        model_state: spec.ModelAuxiliaryState,
        mode: spec.ForwardPassMode,
        rng: spec.RandomState,
        update_batch_norm: bool,
        dropout_rate: float | None = None,
    ) -> tuple[Any, spec.ModelAuxiliaryState]:
        train = mode == spec.ForwardPassMode.TRAIN
        rate = {} if dropout_rate is None else {"dropout_rate": dropout_rate}
        outputs, new_state = self._model.apply(
            {"params": params, **(model_state or {})},
            augmented_and_preprocessed_input_batch["inputs"],
            **accepted(self._model.__call__, train=train, **rate),
            rngs={"dropout": rng},
            mutable=list(model_state or ()),
        )
        return outputs, new_state if model_state and train and update_batch_norm else model_state

    def loss_fn(
        self,
        label_batch: Any,
        logits_batch: Any,
        mask_batch: jax.Array | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, jax.Array]:
        losses = self.per_example_loss(label_batch, logits_batch, label_smoothing)
        return jax_base.masked_sum(losses, mask_batch)

    def is_output_params(self, param_key: spec.ParameterKey) -> bool:
        return param_key in self.param_shapes and param_key == self.output_layer(self._layers)
