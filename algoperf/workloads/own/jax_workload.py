"""A user's Flax module as a workload."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from algoperf import spec
from algoperf.errors import InputError
from algoperf.spec import ParameterType
from algoperf.workloads import jax_base
from algoperf.workloads.own import data, jax_modes, jax_trace
from algoperf.workloads.own.base import OwnWorkload, Tracer
from algoperf.workloads.own.losses import Losses
from algoperf.workloads.own.roles import Parameter, listed
from algoperf.workloads.own.source import accepted
from algoperf.workloads.own.trace import Trace

_LINEAR = {"kernel": ParameterType.WEIGHT, "bias": ParameterType.BIAS}
# By the layer's class, and then by the name that the class gives to the parameter.
_TYPES: dict[Any, dict[str, ParameterType]] = {
    (nn.Dense, nn.DenseGeneral, nn.Einsum): _LINEAR,
    (nn.Conv, nn.ConvLocal, nn.ConvTranspose): _LINEAR | {"kernel": ParameterType.CONV_WEIGHT},
    nn.BatchNorm: {"scale": ParameterType.BATCH_NORM_SCALE, "bias": ParameterType.BATCH_NORM_BIAS},
    (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.InstanceNorm): {
        "scale": ParameterType.LAYER_NORM_SCALE,
        "bias": ParameterType.LAYER_NORM_BIAS,
    },
    nn.Embed: {"embedding": ParameterType.EMBEDDING},
}
# By the name that Flax's attention gives to each of its layers.
_ATTENTION = {
    "query": ParameterType.ATTENTION_Q,
    "key": ParameterType.ATTENTION_K,
    "value": ParameterType.ATTENTION_V,
    "out": ParameterType.ATTENTION_OUT,
}
_NAME_THE_FLAG = (
    "Give the model's __call__ an argument `train`, which is true in training only, and pass it on."
)


class Workload(OwnWorkload, jax_base.JaxWorkload):
    arrays = jnp

    @functools.cached_property
    def _model(self) -> nn.Module:
        model = self.source.model()
        if not isinstance(model, nn.Module):
            raise InputError(
                f"{self.source.path}: model must return a flax.linen.Module, not this "
                f"{type(model).__name__}."
            )
        try:
            inspect.signature(model.__call__).bind(None, **jax_modes.switched(model, False)[1])
        except TypeError as error:
            raise InputError(
                f"{self.source.path}: the model cannot be called with a batch of inputs and its "
                f"mode ({error}). Name the mode `train`, and give other arguments a default."
            ) from None
        return model

    def init_variables(self, rng: jax.Array) -> spec.ModelInitState:
        inputs = data.examples_at(self.source, "train", [0])["inputs"]
        model, flags = jax_modes.switched(self._model, False)
        variables: Any = model.init(rng, inputs, **flags)
        return variables.pop("params"), variables or None

    def spare_model(self) -> tuple[list[Parameter], Tracer]:
        layers: dict[str, nn.Module] = {}

        def note_layer(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            if context.module.scope:
                layers["/".join(context.module.path)] = context.module
            return method(*args, **kwargs)

        with nn.intercept_methods(note_layer):
            # A function of its own, or JAX might reuse an earlier trace and call no layer.
            self._shapes = jax.eval_shape(lambda rng: self.init_variables(rng), jax_trace.KEY)
        parameters = [
            Parameter([name := jax_trace.name_of(path)], leaf.shape, _type(name, layers))
            for path, leaf in jax.tree.leaves_with_path(self._shapes[0])
        ]
        return parameters, lambda inputs, train: jax_trace.trace(
            lambda *arguments: self._apply(*arguments, train=train)[0], self._shapes, inputs
        )

    def require_switch(self, training: Trace, evaluation: Trace) -> None:
        frozen = (name for name, is_on in training.batch_norms.items() if not is_on)
        if inverted := [name for name in frozen if evaluation.batch_norms.get(name)]:
            raise InputError(
                f"{self.source.path}: {listed(inverted)} would train in evals, and not in "
                "training. Pass use_running_average=not train."
            )
        if jax_modes.has_flag(self._model):
            return
        if layers := [*training.dropouts, *training.batch_norms]:
            raise InputError(
                f"{self.source.path}: nothing switches {listed(layers)} between training and "
                f"evals. {_NAME_THE_FLAG}"
            )
        for name, default in jax_modes.other_flags(self._model).items():
            if self._draws(**{name: not default}) != self._draws():
                raise InputError(
                    f"{self.source.path}: the argument `{name}` switches the model's random draws, "
                    f"but we cannot tell which way is training. {_NAME_THE_FLAG}"
                )

    def _draws(self, **flags: bool) -> bool:
        """Whether the model uses its random key. Dropout may be written by hand."""
        inputs = data.examples_at(self.source, "train", [0])["inputs"]
        forward = functools.partial(self._apply, train=True, **flags)
        # The flag may need parameters or arguments that the model was not given.
        with contextlib.suppress(Exception):
            return "random_" in str(jax.make_jaxpr(forward)(*self._shapes, inputs, jax_trace.KEY))
        return False

    def losses_on_host(self, outputs: Any, targets: Any) -> Losses:
        return jax.device_get(self._compiled_losses(outputs, targets))

    @functools.cached_property
    def _compiled_losses(self) -> Callable[..., Losses]:
        return jax.jit(self.losses)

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
        with contextlib.ExitStack() as scope:
            rate = {}
            if dropout_rate is not None:
                rate = accepted(self._model.__call__, dropout_rate=dropout_rate)
                if train and not rate:
                    replace = jax_modes.at_dropout_rate(dropout_rate)
                    scope.enter_context(nn.intercept_methods(replace))
            outputs, new_state = self._apply(params, model_state, inputs, rng, train=train, **rate)
        return outputs, new_state if model_state and train and update_batch_norm else model_state

    def _apply(
        self, params: Any, model_state: Any, inputs: Any, rng: Any, *, train: bool, **others: Any
    ) -> Any:
        model, flags = jax_modes.switched(self._model, train)
        return model.apply(
            {"params": params, **(model_state or {})},
            inputs,
            **flags,
            **others,
            rngs={"dropout": rng},
            mutable=list(model_state or ()),
        )

    def loss_fn(
        self,
        label_batch: Any,
        logits_batch: Any,
        mask_batch: jax.Array | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, jax.Array]:
        found = self.losses(logits_batch, label_batch, label_smoothing)
        found = found._replace(weights=jax.lax.stop_gradient(found.weights))
        return self.summed(found, mask_batch, jax_base.masked_sum)


def _type(name: str, layers: Mapping[str, nn.Module]) -> ParameterType | None:
    path, _, leaf = name.rpartition("/")
    parent, _, layer_name = path.rpartition("/")
    layer = layers.get(path)
    if isinstance(layers.get(parent), nn.MultiHeadDotProductAttention) and layer_name in _ATTENTION:
        return _ATTENTION[layer_name] if leaf == "kernel" else ParameterType.ATTENTION_BIAS
    # Joining heads is what several input axes are for, and the matrix's shape depends on it.
    if isinstance(layer, nn.DenseGeneral) and leaf == "kernel" and np.size(layer.axis) > 1:
        return ParameterType.ATTENTION_OUT
    return next(
        (types.get(leaf) for kind, types in _TYPES.items() if isinstance(layer, kind)), None
    )
