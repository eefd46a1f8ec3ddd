"""A user's `flax.linen.Module`, as functions of its variables."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
from flax import linen as nn

from algoperf import spec
from algoperf.errors import InputError
from algoperf.workloads.own import calls, jax_layers, jax_modes, jax_trace
from algoperf.workloads.own.roles import listed
from algoperf.workloads.own.source import Source, accepted
from algoperf.workloads.own.trace import Trace

_NAME_THE_FLAG = (
    "Give the model's __call__ an argument `train`, which is true in training only, and pass it on."
)


class LinenModel:
    def __init__(self, source: Source, inputs: Any) -> None:
        self._path, self._inputs, self._model = source.path, inputs, source.model()
        self._has_metrics = bool(source.metrics)
        if not isinstance(model := self._model, nn.Module):
            if jax_layers.is_flax(model, "Module"):
                raise InputError(
                    f"{source.path}: an nnx model must be built from the trial's seed. Define "
                    "model(rngs), and pass that on."
                )
            raise InputError(
                f"{source.path}: model must return a Flax module, not this {type(model).__name__}."
            )
        self.arguments = calls.passing(source, model.__call__, inputs)
        args, kwargs = self.arguments(inputs)
        try:
            inspect.signature(model.__call__).bind(
                *args, **kwargs, **jax_modes.switched(model, False)[1]
            )
        except TypeError as error:
            raise InputError(
                f"{source.path}: the model cannot be called with a batch of inputs and its "
                f"mode ({error}). Name the mode `train`, and give other arguments a default."
            ) from None

    def init(self, rng: jax.Array) -> spec.ModelInitState:
        (model, flags), (args, kwargs) = self._switched(False), self.arguments(self._inputs)
        variables: Any = model.init(rng, *args, **kwargs, **flags)
        return variables.pop("params"), variables or None

    def _switched(self, train: bool) -> tuple[nn.Module, dict[str, Any]]:
        return jax_modes.switched(self._model, train)

    def survey(self) -> tuple[spec.ModelInitState, dict[str, Any]]:
        """The shapes of its variables, and its layers by path."""
        layers: dict[str, nn.Module] = {}

        def note_layer(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            if context.module.scope:
                layers["/".join(context.module.path)] = context.module
            return method(*args, **kwargs)

        with nn.intercept_methods(note_layer):
            # Without a new function, JAX might reuse an earlier trace and call no layer.
            self._shapes = jax.eval_shape(lambda rng: self.init(rng), jax_trace.KEY)
        return self._shapes, layers

    def trace(self, inputs: Any, train: bool) -> Trace:
        modes = jax_modes.Recorder()
        with nn.intercept_methods(modes):
            found = jax_trace.trace(
                functools.partial(self.apply, train=train), self._shapes, inputs
            )
        return found._replace(dropouts=modes.dropouts, batch_norms=modes.batch_norms)

    def apply(
        self,
        params: Any,
        model_state: Any,
        inputs: Any,
        rng: Any,
        *,
        train: bool,
        dropout_rate: Any = None,
        **others: Any,
    ) -> tuple[Any, Any]:
        (model, flags), (args, kwargs) = self._switched(train), self.arguments(inputs)
        with contextlib.ExitStack() as scope:
            if dropout_rate is not None:
                others |= (rate := accepted(model.__call__, dropout_rate=dropout_rate))
                if train and not rate:
                    replace = jax_modes.at_dropout_rate(dropout_rate)
                    scope.enter_context(nn.intercept_methods(replace))
            outputs, new_state = model.apply(
                {"params": params, **(model_state or {})},
                *args,
                **kwargs | flags | others,
                rngs={"dropout": rng},
                mutable=list(model_state or ()),
            )
        return jax_trace.opened(outputs, self._has_metrics), new_state

    def require_switch(self, training: Trace) -> None:
        if jax_modes.has_flag(self._model):
            return
        if layers := [*training.dropouts, *training.batch_norms]:
            raise InputError(
                f"{self._path}: nothing switches {listed(layers)} between training and "
                f"evals. {_NAME_THE_FLAG}"
            )
        for name, default in jax_modes.other_flags(self._model).items():
            if self._draws(**{name: not default}) != self._draws():
                raise InputError(
                    f"{self._path}: the argument `{name}` switches the model's random draws, "
                    f"but we cannot tell which way is training. {_NAME_THE_FLAG}"
                )

    def _draws(self, **flags: bool) -> bool:
        """Whether the model uses its random key. Dropout may be written by hand."""
        forward = functools.partial(self.apply, train=True, **flags)
        # The flag may need parameters or arguments that the model was not given.
        with contextlib.suppress(Exception):
            return "random_" in str(
                jax.make_jaxpr(forward)(*self._shapes, self._inputs, jax_trace.KEY)
            )
        return False
