"""A user's Flax module as a workload."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import jax

from algoperf import spec
from algoperf.engines.base import Engine
from algoperf.errors import InputError
from algoperf.workloads import jax_base
from algoperf.workloads.own import calls, jax_trace
from algoperf.workloads.own.base import OwnWorkload, Tracer
from algoperf.workloads.own.dataflow import Modes
from algoperf.workloads.own.jax_layers import parameter_type
from algoperf.workloads.own.jax_linen import LinenModel
from algoperf.workloads.own.losses import Losses
from algoperf.workloads.own.roles import Parameter, listed

if TYPE_CHECKING:
    from algoperf.workloads.own.jax_nnx import NnxModel


class Workload(OwnWorkload, jax_base.JaxWorkload):
    separator = "/"
    detached = staticmethod(jax.lax.stop_gradient)
    arrays_in = staticmethod(jax.tree.leaves)

    @functools.cached_property
    def _model(self) -> "LinenModel | NnxModel":
        if not self.source.takes_rngs:
            return LinenModel(self.source, self.some_inputs)
        from algoperf.workloads.own.jax_nnx import NnxModel

        return NnxModel(self.source, self.some_inputs)

    def train_in(self, engine: Engine) -> None:
        if engine.precision in ("bf16", "fp16") and self.source.takes_rngs:
            raise InputError(
                f"--precision={engine.precision} does not reach the layers of an nnx model. Drop "
                "it, and give the layers a dtype."
            )
        super().train_in(engine)

    def init_variables(self, rng: jax.Array) -> spec.ModelInitState:
        return self._model.init(rng)

    def spare_model(self) -> tuple[list[Parameter], Tracer]:
        self.arguments = self._model.arguments
        weights, layers = self._model.survey()
        parameters = [
            Parameter([name := jax_trace.name_of(path)], leaf.shape, parameter_type(name, layers))
            for path, leaf in jax.tree.leaves_with_path(weights[0])
        ]
        return parameters, functools.partial(jax_trace.trace, self._apply, weights)

    def _apply(self, *arguments: Any, **options: Any) -> tuple[Any, spec.ModelAuxiliaryState]:
        outputs, state = self._model.apply(*arguments, **options)
        # A class that JAX can look into keeps its methods, unless it must be joined for metrics.
        is_tree = all(hasattr(leaf, "dtype") for leaf in jax.tree.leaves(outputs))
        return outputs if is_tree and not self.source.metrics else calls.opened(outputs), state

    def require_switch(self, training: Modes, evaluation: Modes) -> None:
        frozen = (name for name, is_on in training.batch_norms.items() if not is_on)
        if inverted := [name for name in frozen if evaluation.batch_norms.get(name)]:
            raise InputError(
                f"{self.source.path}: {listed(inverted)} would train in evals, and not in "
                "training. Pass use_running_average=not train."
            )
        if isinstance(self._model, LinenModel):  # Every nnx module has `train` and `eval`.
            self._model.require_switch(training)

    def losses_on_host(self, outputs: Any, targets: Any, training: bool = False) -> Losses:
        return jax.device_get(self._compiled_losses(outputs, targets, training))

    @functools.cached_property
    def _compiled_losses(self) -> Callable[..., Losses]:
        return jax.jit(self.losses, static_argnums=2)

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
        outputs, new_state = self._apply(
            params, model_state, inputs, rng, train=train, dropout_rate=dropout_rate
        )
        return outputs, new_state if model_state and train and update_batch_norm else model_state
