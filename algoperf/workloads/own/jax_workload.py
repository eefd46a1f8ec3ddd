"""A user's Flax module as a workload."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import nnx

from algoperf import spec
from algoperf.engines.base import Engine
from algoperf.errors import InputError
from algoperf.spec import ParameterType
from algoperf.workloads import jax_base
from algoperf.workloads.own import jax_trace
from algoperf.workloads.own.base import OwnWorkload, Tracer
from algoperf.workloads.own.jax_linen import LinenModel
from algoperf.workloads.own.jax_nnx import NnxModel
from algoperf.workloads.own.losses import Losses
from algoperf.workloads.own.roles import Parameter, listed
from algoperf.workloads.own.trace import Trace

_LINEAR = {"kernel": ParameterType.WEIGHT, "bias": ParameterType.BIAS}
_NNX_NORMS = (nnx.LayerNorm, nnx.GroupNorm, nnx.RMSNorm)
# By the layer's class, and then by the name that the class gives to the parameter.
_TYPES: dict[Any, dict[str, ParameterType]] = {
    (nn.Dense, nn.DenseGeneral, nn.Einsum, nnx.Linear, nnx.LinearGeneral, nnx.Einsum): _LINEAR,
    (nn.Conv, nn.ConvLocal, nn.ConvTranspose, nnx.Conv, nnx.ConvTranspose): _LINEAR
    | {"kernel": ParameterType.CONV_WEIGHT},
    (nn.BatchNorm, nnx.BatchNorm): {
        "scale": ParameterType.BATCH_NORM_SCALE,
        "bias": ParameterType.BATCH_NORM_BIAS,
    },
    (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.InstanceNorm, *_NNX_NORMS): {
        "scale": ParameterType.LAYER_NORM_SCALE,
        "bias": ParameterType.LAYER_NORM_BIAS,
    },
    (nn.Embed, nnx.Embed): {"embedding": ParameterType.EMBEDDING},
}
# By the name that Flax's attention gives to each of its layers.
_ATTENTION = {
    "query": ParameterType.ATTENTION_Q,
    "key": ParameterType.ATTENTION_K,
    "value": ParameterType.ATTENTION_V,
    "out": ParameterType.ATTENTION_OUT,
}


class Workload(OwnWorkload, jax_base.JaxWorkload):
    arrays = jnp

    @functools.cached_property
    def _model(self) -> LinenModel | NnxModel:
        kind = NnxModel if self.source.takes_rngs else LinenModel
        return kind(self.source, self.some_inputs)

    def train_in(self, engine: Engine) -> None:
        if engine.precision in ("bf16", "fp16") and isinstance(self._model, NnxModel):
            raise InputError(
                f"--precision={engine.precision} does not reach the layers of an nnx model. Drop "
                "it, and give the layers a dtype."
            )
        super().train_in(engine)

    def init_variables(self, rng: jax.Array) -> spec.ModelInitState:
        return self._model.init(rng)

    def spare_model(self) -> tuple[list[Parameter], Tracer]:
        self.arguments = self._model.arguments
        (params, _), layers = self._model.survey()
        parameters = [
            Parameter([name := jax_trace.name_of(path)], leaf.shape, _type(name, layers))
            for path, leaf in jax.tree.leaves_with_path(params)
        ]
        return parameters, self._model.trace

    def require_switch(self, training: Trace, evaluation: Trace) -> None:
        frozen = (name for name, is_on in training.batch_norms.items() if not is_on)
        if inverted := [name for name in frozen if evaluation.batch_norms.get(name)]:
            raise InputError(
                f"{self.source.path}: {listed(inverted)} would train in evals, and not in "
                "training. Pass use_running_average=not train."
            )
        self._model.require_switch(training)

    def losses_on_host(self, outputs: Any, targets: Any, training: bool = False) -> Losses:
        return jax.device_get(self._compiled_losses(outputs, targets, training))

    @functools.cached_property
    def _compiled_losses(self) -> Callable[..., Losses]:
        return jax.jit(self.losses, static_argnums=2)

    def arrays_in(self, outputs: Any) -> list[jax.Array]:
        return jax.tree.leaves(outputs)

    def are_integers(self, targets: Any) -> bool:
        return hasattr(targets, "dtype") and jnp.issubdtype(targets.dtype, jnp.signedinteger)

    def parameter_type(self, path: Sequence[str]) -> ParameterType:
        return self.examination.roles.types["/".join(path)]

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
        inputs = augmented_and_preprocessed_input_batch["inputs"]
        outputs, new_state = self._model.apply(
            params, model_state, inputs, rng, train=train, dropout_rate=dropout_rate
        )
        return outputs, new_state if model_state and train and update_batch_norm else model_state

    def loss_fn(
        self,
        label_batch: Any,
        logits_batch: Any,
        mask_batch: jax.Array | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, jax.Array]:
        found = self.losses(logits_batch, label_batch, True, label_smoothing)
        found = found._replace(weights=jax.lax.stop_gradient(found.weights))
        return self.summed(found, mask_batch, jax_base.masked_sum)


def _type(name: str, layers: Mapping[str, Any]) -> ParameterType | None:
    path, _, leaf = name.rpartition("/")
    parent, _, layer_name = path.rpartition("/")
    layer = layers.get(path)
    attention = nn.MultiHeadDotProductAttention, nnx.MultiHeadAttention
    if isinstance(layers.get(parent), attention) and layer_name in _ATTENTION:
        return _ATTENTION[layer_name] if leaf == "kernel" else ParameterType.ATTENTION_BIAS
    # Joining heads is what several input axes are for, and the matrix's shape depends on it.
    if (
        isinstance(layer, nn.DenseGeneral | nnx.LinearGeneral)
        and leaf == "kernel"
        and np.size(layer.axis) > 1
    ):
        return ParameterType.ATTENTION_OUT
    return next(
        (types.get(leaf) for kind, types in _TYPES.items() if isinstance(layer, kind)), None
    )
