"""Reads what an optimizer asks for from its signature and, behind `**kwargs`, from its code."""

import ast
import contextlib
import functools
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from inspect import Parameter
from typing import Any, NamedTuple

from algoperf.errors import InputError
from algoperf.rules import RATE_NAMES

REQUIRED = Parameter.empty
ALWAYS_SUPPLIED = ("workload", "param_info")
"""These are never hyperparameters."""

_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
# The harness can supply these values. Optimizers ask for them under the names on the right.
_COUNTS = {
    "steps": r"(num|n|total|max)_(train(ing)?_)?(steps|iters?|iterations)|[tT]_(max|total)",
    "examples": r"(num|n)_(data|train_examples)|(dataset|train_set)_size",
}
_WEIGHTS = {
    "params": r"params|parameters|param_groups",
    "named_params": r"named_param(eter)?s",
    "model": r"model|module|net(work)?",
}
_INNER = re.compile(r"(\w+_)?(optimizer|optim|opt)(_cls|_class)?|base|inner")
_CLASS_ANNOTATION = re.compile(r"\b(type|Type|Callable)\[.*?\]")


class Signature(NamedTuple):
    arguments: dict[str, Parameter]
    """Whatever a hyperparameter may set."""
    leading: str | None
    """What the first argument of a PyTorch optimizer is to be given."""
    needs: dict[str, str]
    """What the harness supplies for each of these arguments, unless a hyperparameter sets it."""
    inner: Parameter | None
    """The argument that takes another optimizer."""
    group_keys: frozenset[str]
    """The arguments that it only reads from its parameter groups."""
    has_kwargs: bool

    @property
    def takes_inner_class(self) -> bool:
        """A wrapper that takes the parameters wants a class, unless its annotation differs."""
        assert self.inner
        annotation = _CLASS_ANNOTATION.sub("", inspect.formatannotation(self.inner.annotation))
        return "params" in (self.leading, *self.needs.values()) and "Optimizer" not in annotation


def read(make: Callable[..., Any], positional: int) -> Signature:
    """A PyTorch optimizer has one `positional` argument, and an optax factory none."""
    declared = list(inspect.signature(make).parameters.values())
    has_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared)
    arguments = _named_arguments(make, positional)
    needs = {name: name for name in ALWAYS_SUPPLIED if arguments.pop(name, None)}
    for name, argument in arguments.items():
        if (argument.default is REQUIRED and (need := _need(name, _COUNTS))) or (
            positional and _is_open(argument) and (need := _need(name, _WEIGHTS))
        ):
            needs[name] = need
    leading = None
    if positional:
        if not declared:
            raise InputError(f"{make.__name__} takes no argument. Give it `params` as its first.")
        leading = _need(declared[0].name, _WEIGHTS | {"inner": _INNER.pattern}) or "params"
    has_rate = any(name in arguments for name in RATE_NAMES)
    inners = (argument for argument in arguments.values() if _takes_optimizer(argument, has_rate))
    inner = declared[0] if leading == "inner" else next(inners, None)
    group_keys = set()
    if positional and not inner and (has_kwargs or not has_rate):
        optional = _optional_keys(make)
        # A class with no rate and no **kwargs may read all its settings from its parameter groups.
        for name, (default, is_in_group) in optional.items():
            if name not in arguments and (has_kwargs or "lr" in optional):
                arguments[name] = Parameter(name, Parameter.KEYWORD_ONLY, default=default)
                group_keys |= {name} if is_in_group else set()
    return Signature(arguments, leading, needs, inner, frozenset(group_keys), has_kwargs)


def mentions(make: Callable[..., Any], word: str) -> bool:
    """Whether a class has that string in its code."""
    nodes = (node for method in _methods(make) for node in ast.walk(method))
    return any(isinstance(node, ast.Constant) and node.value == word for node in nodes)


def writes_inner_state(wrapper: Any) -> bool:
    """Whether its `state` is the inner optimizer's, and it keeps something of its own there."""
    methods = (method for method in _methods(wrapper) if "state" not in method.name)
    nodes = (node for method in methods for node in ast.walk(method))
    return isinstance(getattr(wrapper, "state", None), property) and any(
        isinstance(node, ast.Subscript) and ast.unparse(node.value) == "self.state"
        for node in nodes
    )


def _need(name: str, patterns: dict[str, str]) -> str | None:
    return next((need for need, names in patterns.items() if re.fullmatch(names, name)), None)


def _is_open(argument: Parameter) -> bool:
    return argument.default is REQUIRED or argument.default is None


def _takes_optimizer(argument: Parameter, has_rate: bool) -> bool:
    """With a rate and an inner optimizer of its own, a wrapper is complete as it is."""
    is_open = argument.default is REQUIRED or (inspect.isclass(argument.default) and not has_rate)
    return is_open and bool(_INNER.fullmatch(argument.name))


def _named_arguments(make: Callable[..., Any], positional: int) -> dict[str, Parameter]:
    """`**kwargs` admits what a base class names, or the one callee that a function passes it to.

    Many optimizers swallow any keyword, and a misspelt one would silently do nothing.
    """
    found: dict[str, Parameter] = {}
    classes = [cls for cls in getattr(make, "__mro__", ())[1:-1] if "__init__" in vars(cls)]
    for owner in (make, *classes):
        parameters = list(inspect.signature(owner).parameters.values())
        for parameter in parameters[positional:]:
            inherited_without_default = owner is not make and parameter.default is REQUIRED
            if parameter.kind in _NAMED and not inherited_without_default:
                found.setdefault(parameter.name, parameter)
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters):
            return found
    return _forwarded_arguments(make) | found


def _forwarded_arguments(function: Any) -> dict[str, Parameter]:
    tree = _parsed(function) if inspect.isfunction(function) else None
    if not (tree and (kwarg := tree.args.kwarg)):
        return {}
    uses = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id == kwarg.arg]
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if len(uses) == 1 and any(keyword.value is uses[0] for keyword in call.keywords):
            first, *rest = ast.unparse(call.func).split(".")
            with contextlib.suppress(KeyError, AttributeError, TypeError, ValueError):
                callee = functools.reduce(getattr, rest, function.__globals__[first])
                taken = [*inspect.signature(callee).parameters][: len(call.args)]
                taken += [keyword.arg or "" for keyword in call.keywords]
                offered = read(callee, min(1, len(call.args))).arguments
                return {name: argument for name, argument in offered.items() if name not in taken}
    return {}


def _optional_keys(make: Callable[..., Any]) -> dict[str, tuple[Any, bool]]:
    """The keys read from `**kwargs` or groups: each one's default, and whether it is a group's."""
    found: dict[str, tuple[Any, bool]] = {}
    its_own = {"params", "use_muon"}
    for method in _methods(make):
        is_init = method.name == "__init__"
        kwargs = method.args.kwarg.arg if is_init and method.args.kwarg else None
        for node in ast.walk(method):
            match node:
                case ast.Call(
                    ast.Attribute(ast.Name(owner), "get" | "pop"), [ast.Constant(str(key)), *rest]
                ) if key.isidentifier() and (owner == kwargs or "group" in owner):
                    if owner == kwargs or key not in found:
                        found[key] = _literal(*rest[:1]), owner != kwargs
                case ast.Subscript(ast.Name(owner), ast.Constant(str(key)), ast.Store()):
                    # What a step writes into a group is state, not a setting.
                    its_own |= {key} if "group" in owner and not is_init else set()
    return {key: entry for key, entry in found.items() if key not in its_own}


def _literal(node: ast.expr | None = None) -> Any:
    with contextlib.suppress(ValueError):
        return node and ast.literal_eval(node)
    return None


def _methods(cls: Any) -> Iterator[ast.FunctionDef]:
    for base in getattr(getattr(cls, "func", cls), "__mro__", ()):
        if base.__module__ != "torch.optim.optimizer":
            yield from filter(None, map(_parsed, filter(inspect.isfunction, vars(base).values())))


def _parsed(function: Any) -> ast.FunctionDef | None:
    with contextlib.suppress(OSError, SyntaxError, TypeError):
        node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
        return node if isinstance(node, ast.FunctionDef) else None
    return None
