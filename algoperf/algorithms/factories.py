"""Matches hyperparameters, under any of their usual names, to an optimizer's signature."""

import difflib
import inspect
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from algoperf.algorithms import values
from algoperf.algorithms.recipe import Recipe
from algoperf.errors import InputError
from algoperf.rules import RATE_NAMES

FALLBACK_RATE = 1e-3
"""For a factory with no default, as optax's are."""

_SUPPLIED = ("workload", "param_info")
_BETA_NAMES = (("beta1", "b1", "momentum"), ("beta2", "b2"))
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_REQUIRED = inspect.Parameter.empty


class _Target(NamedTuple):
    """Where a hyperparameter goes: an argument, or one item of it."""

    argument: str
    item: int | None = None
    complement: bool = False

    def overlaps(self, other: "_Target") -> bool:
        items = {self.item, other.item}
        return self.argument == other.argument and (len(items) == 1 or None in items)


class Factory:
    """A class or function that makes an optimizer. `positional` arguments are not matched."""

    def __init__(self, make: Callable[..., Any], positional: int) -> None:
        if not callable(make):
            raise InputError(f"Expected a class or function that makes an optimizer, not {make!r}.")
        self.name = getattr(make, "__name__", "the optimizer")
        self._make = make
        self._arguments = _arguments(make, positional)
        self._defaults = {name: each.default for name, each in self._arguments.items()}
        self._supplied = [name for name in _SUPPLIED if name in self._defaults]
        for name in self._supplied:
            del self._defaults[name]
        self.rate_argument = self._first_of(RATE_NAMES)
        self._targets = self._aliases() | {name: _Target(name) for name in self._defaults}

    @property
    def default_rate(self) -> Any:
        default = self._defaults[self.rate_argument] if self.rate_argument else None
        return FALLBACK_RATE if default is _REQUIRED else default

    def __call__(self, *positional: Any, supplies: Mapping[str, Any], **arguments: Any) -> Any:
        return self._make(*positional, **{n: supplies[n] for n in self._supplied}, **arguments)

    def match(self, *layers: Mapping[str, Any]) -> tuple[Recipe, dict[str, Any]]:
        """The step's settings and the factory's arguments. Later layers win."""
        # A name that the factory takes is its alone, so that nothing is applied twice.
        step: dict[str, Any] = {"warmup_factor": 0.0} if "warmup_factor" in self._targets else {}
        arguments: dict[str, Any] = {}
        for layer in layers:
            self._refuse_repeats(layer)
            for name, value in layer.items():
                if name in self._targets:
                    self._assign(arguments, name, value)
                elif name in Recipe._fields:
                    step[name] = value
                else:
                    raise self._unknown(name)
        if rate := self.rate_argument:
            arguments.setdefault(rate, self.default_rate)
        for name, default in self._defaults.items():
            if default is _REQUIRED and name not in arguments:
                raise InputError(
                    f"{self.name} needs the argument {name!r}. Give it as a hyperparameter, or "
                    "write a function that fills it in."
                )
        return Recipe(**step).checked(), arguments

    def are_synonyms(self, name: str, other: str) -> bool:
        """Whether they set the same thing, as `lr` and `learning_rate`, or `betas` and `beta2`."""
        targets = self._targets
        return name in targets and other in targets and targets[name].overlaps(targets[other])

    def takes(self, name: str) -> bool:
        return name in self._targets

    def value_of(self, name: str, arguments: Mapping[str, Any]) -> Any:
        """What a hyperparameter that it takes comes to, under these arguments or by default."""
        argument, index, complement = self._targets[name]
        value = arguments.get(argument, self._defaults[argument])
        value = value if index is None else value[index]
        return 1 - value if complement and isinstance(value, int | float) else value

    def sets_rate(self, point: Mapping[str, Any]) -> bool:
        return any(name in point for name in RATE_NAMES)

    def _first_of(self, names: tuple[str, ...]) -> str | None:
        return next((name for name in names if name in self._defaults), None)

    def _aliases(self) -> dict[str, _Target]:
        aliases = {}
        if self.rate_argument:
            aliases = dict.fromkeys(RATE_NAMES, _Target(self.rate_argument))
        betas = self._defaults.get("betas")
        for index, names in enumerate(_BETA_NAMES):
            if isinstance(betas, tuple | list) and index < len(betas):
                target = _Target("betas", index)
            elif argument := self._first_of(names):
                target = _Target(argument)
            else:
                continue
            aliases[names[0]] = target
            aliases[f"one_minus_{names[0]}"] = target._replace(complement=True)
        return aliases

    def _assign(self, arguments: dict[str, Any], name: str, value: Any) -> None:
        argument, index, complement = self._targets[name]
        default, annotation = self._defaults[argument], self._arguments[argument].annotation
        if complement and value is None:
            raise InputError(f"{name} must be a number, not none.")
        if complement:
            value = 1 - values.read(name, value, 0.0)
        elif index is None:
            value = values.read(name, value, default, annotation)
        else:
            value = values.read(name, value, default[index])
        if index is not None:
            items = list(arguments.get(argument, default))
            items[index] = value
            value = tuple(items)
        arguments[argument] = value

    def _refuse_repeats(self, layer: Mapping[str, Any]) -> None:
        for earlier, name in itertools.combinations(layer, 2):
            if self.are_synonyms(earlier, name):
                raise InputError(
                    f"{earlier!r} and {name!r} both set {self._targets[name].argument} of "
                    f"{self.name}. Keep one."
                )

    def _unknown(self, name: str) -> InputError:
        step = [field for field in Recipe._fields if field not in self._targets]
        close = difflib.get_close_matches(name.lower(), [*self._targets, *step], n=1)
        return InputError(
            f"Unknown hyperparameter {name!r}. {f'Did you mean {close[0]!r}? ' if close else ''}"
            f"{self.name} takes: {', '.join(sorted(self._targets)) or 'none'}. "
            f"The training step takes: {', '.join(sorted(step))}."
        )


def _arguments(make: Callable[..., Any], positional: int) -> dict[str, inspect.Parameter]:
    """Each named argument. `**kwargs` admits only what a base class names.

    Many optimizers swallow any keyword, and a misspelt one would silently do nothing.
    """
    found: dict[str, inspect.Parameter] = {}
    classes = [cls for cls in getattr(make, "__mro__", ())[1:-1] if "__init__" in vars(cls)]
    for each in (make, *classes):
        parameters = list(inspect.signature(each).parameters.values())
        for parameter in parameters[positional:]:
            inherited_without_default = each is not make and parameter.default is _REQUIRED
            if parameter.kind in _NAMED and not inherited_without_default:
                found.setdefault(parameter.name, parameter)
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters):
            break
    return found
