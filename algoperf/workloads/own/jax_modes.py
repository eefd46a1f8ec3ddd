"""Switches a Flax model between training and evals, and sees whether its layers follow."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

from flax import linen as nn

from algoperf.workloads import jax_dropout
from algoperf.workloads.own.source import accepted

TRUE_IN_TRAINING = ("train", "training", "is_train", "is_training", "train_mode")
TRUE_IN_EVALS = (
    *("deterministic", "use_running_average", "inference", "is_inference"),
    *("eval", "is_eval", "eval_mode", "test", "is_test"),
)


def flags(train: bool) -> dict[str, Any]:
    return dict.fromkeys(TRUE_IN_TRAINING, train) | dict.fromkeys(TRUE_IN_EVALS, not train)


def switched(model: nn.Module, train: bool) -> tuple[nn.Module, dict[str, Any]]:
    """The module to call in this mode, and the flags to call it with."""
    if arguments := accepted(model.__call__, **flags(train)):
        return model, arguments
    fields = {name: flags(train)[name] for name in _flag_fields(model)}
    return model.clone(**fields) if fields else model, {}


def has_flag(model: nn.Module) -> bool:
    return bool(switched(model, True)[1] or _flag_fields(model))


def other_flags(model: nn.Module) -> dict[str, bool]:
    """The arguments that are true or false by default, with those defaults."""
    arguments = inspect.signature(model.__call__).parameters.values()
    return {arg.name: arg.default for arg in arguments if isinstance(arg.default, bool)}


def _flag_fields(model: nn.Module) -> list[str]:
    return [
        field.name
        for field in dataclasses.fields(model)
        if field.name in (*TRUE_IN_TRAINING, *TRUE_IN_EVALS)
        and isinstance(getattr(model, field.name), bool | None)
    ]


class Recorder:
    """An interceptor that notes which dropout and BatchNorm layers behave as in training."""

    def __init__(self) -> None:
        self.dropouts: dict[str, bool] = {}
        self.batch_norms: dict[str, bool] = {}

    def __call__(self, method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        if _calls(context, nn.BatchNorm):
            is_off = _argument("use_running_average", args, kwargs, context)
            self.batch_norms["/".join(layer.path)] = not is_off
        elif (_calls(context, nn.Dropout) and layer.rate) or (
            _calls(context, nn.MultiHeadDotProductAttention) and layer.dropout_rate
        ):
            is_off = _argument("deterministic", args, kwargs, context)
            self.dropouts["/".join(layer.path)] = not is_off
        return method(*args, **kwargs)


def at_dropout_rate(rate: Any) -> Callable[..., Any]:
    """An interceptor that replaces the rate of every `nn.Dropout`. The rate may be traced."""

    def intercept(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if not _calls(context, nn.Dropout) or _argument("deterministic", args, kwargs, context):
            return method(*args, **kwargs)
        layer, inputs = context.module, _argument("inputs", args, kwargs, context)
        shared = [axis % inputs.ndim for axis in layer.broadcast_dims]
        return jax_dropout.dropout(layer, inputs, rate, shared)

    return intercept


def _calls(context: Any, kind: type[nn.Module]) -> bool:
    """Whether this is that class's own `__call__`, and not a subclass's around it."""
    return inspect.unwrap(context.orig_method.func) is inspect.unwrap(kind.__call__)


def _argument(name: str, args: Any, kwargs: Any, context: Any) -> Any:
    """Flax takes a layer's flag from the call, or else from the layer's field."""
    given = inspect.signature(context.orig_method).bind(*args, **kwargs).arguments.get(name)
    return getattr(context.module, name) if given is None else given
