"""What all JAX workloads share."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from algoperf import jax_sharding_utils, spec
from algoperf.workloads.base import DefinedWorkload

_SMALL_MODEL = 2_000_000


def model_fn_with(default_rate: float) -> Callable[..., tuple[spec.Tensor, None]]:
    """The `model_fn` of a model without batch norm. Its signature shows the default rate."""

    def model_fn(
        self: "JaxWorkload",
        params: spec.ParameterContainer,
        augmented_and_preprocessed_input_batch: Mapping[str, spec.Tensor],
        model_state: None,
        mode: spec.ForwardPassMode,
        rng: spec.RandomState,
        update_batch_norm: bool,
        dropout_rate: float | jax.Array = default_rate,
    ) -> tuple[spec.Tensor, None]:
        inputs = self.model_inputs(augmented_and_preprocessed_input_batch, model_state)
        drops = mode == spec.ForwardPassMode.TRAIN and self.has_dropout
        rate = dropout_rate if drops else 0.0
        rngs = {"dropout": rng} if drops and rng is not None else None
        return self.build_model().apply({"params": params}, inputs, rate, rngs=rngs), None

    return model_fn


def masked_sum(losses: jax.Array, mask: jax.Array | None) -> dict[str, jax.Array]:
    """What `loss_fn` returns, from a loss for each example."""
    if mask is None:
        count = jnp.asarray(len(losses), losses.dtype)
    else:
        losses, count = losses * mask, mask.sum()
    return {"summed": losses.sum(), "n_valid_examples": count, "per_example": losses}


class JaxWorkload(DefinedWorkload):
    framework = "jax"
    arrays = jnp
    model_fn = model_fn_with(0.0)
    masked_sum = staticmethod(masked_sum)
    has_dropout = True
    """A model without dropout ignores `rng`, which need not even be a valid key."""

    def blank_inputs(self) -> Any:
        """The smallest inputs that give the parameters their shapes."""
        raise NotImplementedError

    def init_variables(self, rng: jax.Array) -> spec.ModelInitState:
        """The parameters and model state. This is traced."""
        return self.build_model().init(rng, self.blank_inputs(), 0.0)["params"], None

    def init_model_fn(self, rng: spec.RandomState) -> spec.ModelInitState:
        return jax_sharding_utils.replicate(self._compiled_init(rng))

    @functools.cached_property
    def _compiled_init(self) -> Callable[..., spec.ModelInitState]:
        if jax.default_backend() != "cpu":
            return jax.jit(self._scaled_variables)
        # XLA would spend about a second on optimising the code of each random array.
        size = sum(math.prod(shape.shape_tuple) for shape in jax.tree.leaves(self.param_shapes))
        options = _unoptimised() if size < _SMALL_MODEL else {"xla_backend_optimization_level": 1}
        return jax.jit(self._scaled_variables, compiler_options=options)

    def _scaled_variables(self, rng: jax.Array) -> spec.ModelInitState:
        def scaled(path: Any, leaf: jax.Array) -> jax.Array:
            scale = self.init_scale(path[0].key, path[-1].key, leaf.ndim)
            return leaf if scale == 1 else scale * leaf

        params, model_state = self.init_variables(rng)
        return jax.tree.map_with_path(scaled, params), model_state

    @functools.cached_property
    def param_shapes(self) -> spec.ParameterShapeTree:
        params, _ = jax.eval_shape(self.init_variables, jax.ShapeDtypeStruct((2,), jnp.uint32))
        return jax.tree.map(lambda leaf: spec.ShapeTuple(leaf.shape), params)

    @functools.cached_property
    def model_params_types(self) -> spec.ParameterTypeTree:
        return jax.tree.map_with_path(
            lambda path, _: self.parameter_type([entry.key for entry in path]), self.param_shapes
        )

    def is_output_params(self, param_key: spec.ParameterKey) -> bool:
        return param_key == self.output_layer

    def binary_losses(self, labels: jax.Array, logits: jax.Array) -> jax.Array:
        return optax.sigmoid_binary_cross_entropy(logits, labels)

    def token_losses(self, labels: jax.Array, logits: jax.Array, smoothing: float) -> jax.Array:
        # This avoids one-hot targets, which would be as large as the logits.
        chosen = jnp.take_along_axis(logits, labels[..., None], axis=-1)[..., 0]
        expected = (1 - smoothing) * chosen + smoothing * logits.mean(axis=-1)
        return jax.nn.logsumexp(logits, axis=-1) - expected

    def probabilities(self, logits: jax.Array, independent: bool) -> jax.Array:
        return jax.nn.sigmoid(logits) if independent else jax.nn.softmax(logits)

    def predict(
        self, params: spec.ParameterContainer, model_state: spec.ModelAuxiliaryState, batch: Any
    ) -> Any:
        return self._compiled_eval(params, model_state, batch)

    @functools.cached_property
    def _compiled_eval(self) -> Callable[..., Any]:
        return jax.jit(functools.partial(self.eval_outputs, rng=np.zeros(2, np.uint32)))


@functools.cache
def _unoptimised() -> dict[str, Any]:
    options = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: 0, compiler_options=options)()
    except jax.errors.JaxRuntimeError:  # Later versions of XLA have lost the second option.
        options.popitem()
    return options


def softmax_cross_entropy(
    label_batch: jax.Array,
    logits_batch: jax.Array,
    mask_batch: jax.Array | None = None,
    label_smoothing: float | jax.Array = 0.0,
) -> dict[str, jax.Array]:
    """A `loss_fn` whose labels are integers, or rows of probabilities."""
    classes, is_soft = logits_batch.shape[-1], label_batch.ndim == logits_batch.ndim
    shares = label_batch if is_soft else jax.nn.one_hot(label_batch, classes)
    targets = (1 - label_smoothing) * shares + label_smoothing / classes
    losses = -(targets * jax.nn.log_softmax(logits_batch)).sum(axis=-1)
    return masked_sum(losses, mask_batch)
