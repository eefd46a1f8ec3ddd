"""A user's `flax.linen.Module`, as functions of its variables."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
from flax import linen as nn

from algoperf import spec
from algoperf.errors import InputError
from algoperf.workloads import jax_dropout
from algoperf.workloads.own import calls, jax_layers, jax_trace
from algoperf.workloads.own.dataflow import Modes
from algoperf.workloads.own.roles import listed
from algoperf.workloads.own.source import Source, accepted

_NAME_THE_FLAG = (
    "Give the model's __call__ an argument `train`, which is true in training only, and pass it on."
)


class LinenModel:
    def __init__(self, source: Source, inputs: Any) -> None:
        self._path, self._inputs, self._model = source.path, inputs, source.model()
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
        try:
            _, args, kwargs = self._in_mode(inputs, train=False)
            inspect.signature(model.__call__).bind(*args, **kwargs)
        except TypeError as error:
            raise InputError(
                f"{source.path}: the model cannot be called with a batch of inputs and its "
                f"mode ({error}). Name the mode `train`, and give other arguments a default."
            ) from None

    def _in_mode(self, inputs: Any, train: bool) -> tuple[nn.Module, Any, dict[str, Any]]:
        """The module and its arguments. The mode goes to `__call__`, or else into its fields."""
        model, flags = self._model, jax_layers.mode_flags(train)
        args, kwargs = self.arguments(inputs)
        if taken := accepted(model.__call__, **flags):
            return model, args, dict(**kwargs, **taken)  # A column must not have a flag's name.
        fields = {
            field.name: flags[field.name]
            for field in dataclasses.fields(model)
            if field.name in flags and isinstance(getattr(model, field.name), bool | None)
        }
        return model.clone(**fields) if fields else model, args, kwargs

    def init(self, rng: jax.Array) -> spec.ModelInitState:
        model, args, kwargs = self._in_mode(self._inputs, train=False)
        variables: Any = model.init(rng, *args, **kwargs)
        return variables.pop("params"), variables or None

    def survey(self) -> tuple[spec.ModelInitState, dict[str, Any]]:
        """The shapes of its variables, and its layers by path."""
        layers: dict[str, nn.Module] = {}

        def note_layer(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            if context.module.scope:
                layers["/".join(context.module.path)] = context.module
            return call(*args, **kwargs)

        with nn.intercept_methods(note_layer):
            # Without a new function, JAX might reuse an earlier trace and call no layer.
            self._shapes = jax.eval_shape(lambda rng: self.init(rng), jax_trace.KEY)
        return self._shapes, layers

    def apply(
        self,
        params: Any,
        model_state: Any,
        inputs: Any,
        rng: Any,
        *,
        train: bool,
        dropout_rate: Any = None,
        modes: Modes | None = None,
        **others: Any,
    ) -> tuple[Any, Any]:
        model, args, kwargs = self._in_mode(inputs, train)
        with contextlib.ExitStack() as scope:
            if modes:
                scope.enter_context(nn.intercept_methods(functools.partial(_note_mode, modes)))
            if dropout_rate is not None:
                others |= (rate := accepted(model.__call__, dropout_rate=dropout_rate))
                if train and not rate:
                    replace = functools.partial(_drop_at_rate, dropout_rate)
                    scope.enter_context(nn.intercept_methods(replace))
            return model.apply(
                {"params": params, **(model_state or {})},
                *args,
                **kwargs | others,
                rngs={"dropout": rng},
                mutable=list(model_state or ()),
            )

    def require_switch(self, training: Modes) -> None:
        model = self._model
        has_field = self._in_mode(self._inputs, train=True)[0] is not model
        if has_field or accepted(model.__call__, **jax_layers.mode_flags(True)):
            return
        if layers := [*training.dropouts, *training.batch_norms]:
            raise InputError(
                f"{self._path}: nothing switches {listed(layers)} between training and "
                f"evals. {_NAME_THE_FLAG}"
            )
        for name, argument in inspect.signature(model.__call__).parameters.items():
            default = argument.default
            if isinstance(default, bool) and self._draws(**{name: not default}) != self._draws():
                raise InputError(
                    f"{self._path}: the argument `{name}` switches the model's random draws, "
                    f"but we cannot tell which way is training. {_NAME_THE_FLAG}"
                )

    def _draws(self, **flags: Any) -> bool:
        """Whether the model uses its random key. Dropout may be written by hand."""

        def forward(*arguments: Any) -> Any:
            return calls.opened(self.apply(*arguments, train=True, **flags))

        # The flag may need parameters or arguments that the model was not given.
        with contextlib.suppress(Exception):
            return "random_" in str(
                jax.make_jaxpr(forward)(*self._shapes, self._inputs, jax_trace.KEY)
            )
        return False


def _note_mode(modes: Modes, call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """An interceptor that notes which dropout and BatchNorm layers behave as in training."""
    layer = context.module
    if _calls(context, nn.BatchNorm):
        is_off = _argument("use_running_average", args, kwargs, context)
        modes.batch_norms["/".join(layer.path)] = not is_off
    elif (_calls(context, nn.Dropout) and layer.rate) or (
        _calls(context, nn.MultiHeadDotProductAttention) and layer.dropout_rate
    ):
        is_off = _argument("deterministic", args, kwargs, context)
        modes.dropouts["/".join(layer.path)] = not is_off
    return call(*args, **kwargs)


def _drop_at_rate(rate: Any, call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """An interceptor that replaces the rate of every `nn.Dropout`. The rate may be traced."""
    if not _calls(context, nn.Dropout) or _argument("deterministic", args, kwargs, context):
        return call(*args, **kwargs)
    layer, inputs = context.module, _argument("inputs", args, kwargs, context)
    shared = [axis % inputs.ndim for axis in layer.broadcast_dims]
    return jax_dropout.dropout(layer, inputs, rate, shared)


def _calls(context: Any, kind: type[nn.Module]) -> bool:
    """Whether this is that class's own `__call__`, and not a subclass's around it."""
    return inspect.unwrap(context.orig_method.func) is inspect.unwrap(kind.__call__)


def _argument(name: str, args: Any, kwargs: Any, context: Any) -> Any:
    """Flax takes a layer's flag from the call, or else from the layer's field."""
    given = inspect.signature(context.orig_method).bind(*args, **kwargs).arguments.get(name)
    return getattr(context.module, name) if given is None else given
