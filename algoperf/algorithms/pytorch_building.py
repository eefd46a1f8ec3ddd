"""Gives a PyTorch optimizer its parameters in the form that it takes, and calls its step."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from algoperf.algorithms.calling import AUTO, SPLIT_FORMS
from algoperf.algorithms.parameters import ParameterInfo
from algoperf.algorithms.pytorch_rates import groups_of
from algoperf.algorithms.wrapped import Setup
from algoperf.errors import InputError

Views: TypeAlias = Sequence[tuple[nn.Parameter, nn.Parameter]]
"""Each kernel with the matrix that shares its memory, or each scalar with such a vector."""

# What Muon's authors give to AdamW, where Muon has its default rate (Jordan et al., 2024).
_ADAMW_RATE, _ADAMW_BETAS = 3e-4, (0.9, 0.95)


class Built(NamedTuple):
    optimizers: list[Any]
    closure: str
    create_graph: bool
    views: Views


def build(setup: Setup, supplies: Mapping[str, Any]) -> Built:
    """Builds the optimizers for the parameters in `supplies["param_info"]`."""
    factory, arguments, calling = setup.factory, setup.arguments, setup.calling
    info: dict[Any, ParameterInfo] = supplies["param_info"]
    hidden = [param for param in info if param.requires_grad and info[param].is_hidden_matrix]
    is_split = calling.param_form in SPLIT_FORMS
    reshaped = [param for param in hidden if is_split and param.ndim > 2]
    if calling.param_form == "no_scalars":
        reshaped = [param for param in info if param.requires_grad and not param.ndim]
    views = [(param, nn.Parameter(_as_viewed(param.detach(), param))) for param in reshaped]
    view_of = dict(views)

    def make(params: list[Any]) -> list[Any]:
        named = [(info[param].name, param) for param in info]
        offered = {"params": named if calling.param_form == "named" else params}
        offered |= {"named_params": named}
        known = info | {view: info[param] for param, view in views}
        made = factory({**supplies, **offered, "param_info": known}, arguments)
        optimizers = list(made) if isinstance(made, list | tuple) else [made]
        if not optimizers or not all(hasattr(optimizer, "step") for optimizer in optimizers):
            raise InputError(
                f"{factory.name} must return a torch.optim.Optimizer or a list of them, not this "
                f"{type(made).__name__}."
            )
        return optimizers

    if is_split:
        matrices = [view_of.get(param, param) for param in hidden]
        rest = [param for param in info if param.requires_grad and not info[param].is_hidden_matrix]
        rate = adamw_rate(setup) if calling.adamw_lr == AUTO else calling.adamw_lr
        if calling.param_form == "groups":
            optimizers = _in_groups(make, matrices, rest, rate)
        else:
            decay = factory.takes("weight_decay") and factory.value_of("weight_decay", arguments)
            optimizers = make(matrices) if matrices else []
            taken = {id(param) for group in groups_of(*optimizers) for param in group["params"]}
            if not taken.isdisjoint(map(id, rest)):
                raise InputError(
                    f"{factory.name} takes more than the matrices that it is given, so AdamW would "
                    "train those parameters too. Drop param_form."
                )
            if rest:
                optimizers += [torch.optim.AdamW(rest, rate, _ADAMW_BETAS, weight_decay=decay or 0)]
    else:
        optimizers = make([view_of.get(param, param) for param in info])
    closure = _closure_use(optimizers, calling.closure)
    return Built(optimizers, closure, calling.create_graph is True, views)


def adamw_rate(setup: Setup) -> float:
    """AdamW's rate keeps its ratio to the optimizer's, so that tuning the one moves both."""
    factory, arguments = setup.factory, setup.arguments
    if "adamw_lr" in arguments:
        return arguments["adamw_lr"]
    rate = factory.takes("adamw_lr") and factory.value_of("adamw_lr", arguments)
    return (rate or _ADAMW_RATE) * (
        setup.rate / factory.default_rate if factory.default_rate else 1
    )


def _in_groups(
    make: Callable[[list[Any]], list[Any]], matrices: list[Any], rest: list[Any], rate: float
) -> list[Any]:
    groups = [{"params": matrices, "use_muon": True}, {"params": rest, "use_muon": False}]
    optimizers = make([group for group in groups if group["params"]])
    for group in groups_of(*optimizers):
        if group.get("use_muon") is False:
            group["lr"] = rate
    return optimizers


def _as_viewed(tensor: torch.Tensor, kernel: torch.Tensor) -> torch.Tensor:
    """The columns are in the order of the kernel's memory, which may be channels-last."""
    if not kernel.ndim:
        return tensor.reshape(1)
    return (tensor if kernel.is_contiguous() else tensor.movedim(1, -1)).flatten(1)


def share_gradients(views: Views) -> None:
    for kernel, view in views:
        view.grad = None if kernel.grad is None else _as_viewed(kernel.grad, kernel)


def share_weights(views: Views) -> None:
    """Rejoins a view to its kernel's memory, after an optimizer has assigned to `.data`."""
    for kernel, view in views:
        if view.data_ptr() != kernel.data_ptr():
            view.data = _as_viewed(kernel.detach(), kernel).copy_(view.detach())


def take_step(optimizers: list[Any], use: str, closure: Callable[[], torch.Tensor]) -> None:
    loss = None if use == "only" else closure()
    for optimizer in optimizers:
        if use == "loss":
            optimizer.step(loss=loss)
        else:
            optimizer.step(*() if use == "none" else (closure,))


@contextlib.contextmanager
def twice_differentiable() -> Iterator[None]:
    """Fused attention and compiled graphs have no second derivative."""
    with (
        sdpa_kernel(SDPBackend.MATH),
        torch.compiler.set_stance("force_eager"),
        warnings.catch_warnings(),
    ):
        # PyTorch warns of a reference cycle, which dropping the gradients breaks.
        warnings.filterwarnings("ignore", r"Using backward\(\) with create_graph")
        yield


def _closure_use(optimizers: list[Any], asked: str) -> str:
    def evident(optimizer: Any) -> str:
        if hasattr(optimizer, "first_step"):  # The convention of SAM's implementations.
            return "extra"
        closure = inspect.signature(optimizer.step).parameters.get("closure")
        return "only" if closure and closure.default is closure.empty else "none"

    uses = [evident(optimizer) if asked == AUTO else asked for optimizer in optimizers]
    if len(uses) > 1 and set(uses) != {"none"}:
        raise InputError("An optimizer that takes a closure must be the only one. Return just it.")
    return uses[0]
