"""Matches hyperparameters, under any of their usual names, to an optimizer's signature."""

import difflib
import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from algoperf.algorithms import signatures, values
from algoperf.algorithms.calling import Calling
from algoperf.algorithms.recipe import Recipe
from algoperf.algorithms.signatures import REQUIRED
from algoperf.errors import InputError
from algoperf.rules import RATE_NAMES

FALLBACK_RATE = 1e-3
"""The rate for a factory that has no default rate, as is usual in optax."""
INNER = "inner"
"""The hyperparameter that names the optimizer within a wrapper."""

# A smaller `num_iters` counts something within a step, such as rounds of Newton-Schulz.
_MOST_INNER_ITERATIONS = 30
_BETA_NAMES = (("beta1", "b1", "momentum"), ("beta2", "b2"))
_STEP_FIELDS = tuple(dict.fromkeys((*Recipe._fields, *Calling._fields)))
# optax's Lookahead has no defaults. These are those of its paper (Zhang et al., 2019).
_CUSTOMARY = {"sync_period": 5, "slow_step_size": 0.5}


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
        self.make = self.innermost = make
        self.signature = signature = signatures.read(make, positional)
        self.needs = signature.needs
        self.writes_inner_state = bool(signature.inner) and signatures.writes_inner_state(make)
        self.wants = {signature.leading, *signature.needs.values()}
        self._settings: tuple[str, ...] = Calling._fields
        shadowing = signature.group_keys.intersection(_STEP_FIELDS)
        self._take({key: arg for key, arg in signature.arguments.items() if key not in shadowing})

    def _take(self, arguments: dict[str, inspect.Parameter]) -> None:
        self._arguments = arguments
        self._defaults = {name: argument.default for name, argument in arguments.items()}
        self.rate_argument = self._first_of(RATE_NAMES)
        self._targets = self._aliases() | {name: _Target(name) for name in self._defaults}
        required = (name for name in _CUSTOMARY if self._defaults.get(name) is REQUIRED)
        self._preset = {name: _CUSTOMARY[name] for name in required}

    @property
    def default_rate(self) -> Any:
        default = self._defaults[self.rate_argument] if self.rate_argument else None
        return FALLBACK_RATE if default is REQUIRED else default

    @property
    def is_installed(self) -> bool:
        """Whether the optimizer comes from a library, whose code the user cannot fix."""
        module = sys.modules.get(getattr(self.make, "__module__", ""))
        return "-packages" in (getattr(module, "__file__", None) or "")

    def knows_length(self, arguments: Mapping[str, Any]) -> bool:
        """Whether the optimizer is told the number of steps, as a schedule of its own needs."""
        counts = (arguments.get(name) for name, need in self.needs.items() if need == "steps")
        return any(count is None or count > _MOST_INNER_ITERATIONS for count in counts)

    def decisions(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that the harness chose, since the user and the defaults did not."""
        words = {"steps": "the length of the schedule", "examples": "the size of the training set"}
        given = {key: words.get(need) for key, need in self.needs.items() if key not in arguments}
        customary = (name for name in _CUSTOMARY if name in self._preset)
        kept = {name: arguments[name] for name in customary if arguments[name] == _CUSTOMARY[name]}
        return {name: value for name, value in (given | kept).items() if value}

    def __call__(self, supplies: Mapping[str, Any], arguments: Mapping[str, Any]) -> Any:
        signature = self.signature
        leading = [supplies[signature.leading]] if signature.leading else []
        supplied = {name: supplies[need] for name, need in signature.needs.items()}
        for name, need in signature.needs.items():
            if need == "examples" and not supplied[name] and name not in arguments:
                raise InputError(
                    f"{self.name} needs {name}, but the training stream has no length. State "
                    "num_train_examples in the definition."
                )
        in_groups = {name: arguments[name] for name in signature.group_keys & arguments.keys()}
        withheld = () if signature.has_kwargs else in_groups
        passed = {name: value for name, value in arguments.items() if name not in withheld}
        made = self.make(*leading, **supplied | passed)
        for name, value in in_groups.items():
            if not (groups := [group for group in made.param_groups if name in group]):
                raise InputError(
                    f"{name} would have no effect: {self.name} drops it. Leave it out."
                )
            for group in groups if name not in passed else ():
                group[name] = value
        return made

    def match(self, *layers: Mapping[str, Any]) -> tuple[Recipe, dict[str, Any]]:
        """The step's settings and the factory's arguments. Later layers win."""
        # A name that the factory takes goes to the factory alone, so that nothing is applied twice.
        step: dict[str, Any] = {"warmup_factor": 0.0} if "warmup_factor" in self._targets else {}
        arguments = dict(self._preset)
        for layer in layers:
            self._refuse_repeats(layer)
            for name, value in layer.items():
                if name in self._targets:
                    self._assign(arguments, name, value)
                elif name in Recipe._fields:
                    step[name] = value
                elif name not in self._settings:
                    raise self._unknown(name)
        if rate := self.rate_argument:
            arguments.setdefault(rate, self.default_rate)
        for name, default in self._defaults.items():
            if default is REQUIRED and name not in arguments and name not in self.needs:
                raise InputError(
                    f"{self.name} needs the argument {name!r}. Give it as a hyperparameter, or "
                    f"write a function that fills it in:\n\n{self.example(f'{name}=...')}"
                )
        return Recipe(**step).checked(), arguments

    def example(self, more: str) -> str:
        """Example code that wraps this optimizer, for use as `--optimizer=mine.py:make`."""
        params = "params, " if self.signature.leading else ""
        name = "build" if self.name == "make" else "make"
        return (
            f"    def {name}({params}lr=1e-3):  # In mine.py, for --optimizer=mine.py:{name}\n"
            f"        return {self.name}({params}{more})"
        )

    def are_synonyms(self, name: str, other: str) -> bool:
        """Whether they set the same thing, as `lr` and `learning_rate`, or `betas` and `beta2`."""
        targets = self._targets
        return name in targets and other in targets and targets[name].overlaps(targets[other])

    def takes(self, name: str) -> bool:
        return name in self._targets

    def value_of(self, name: str, arguments: Mapping[str, Any]) -> Any:
        """The value of one of the optimizer's hyperparameters, from `arguments` or by default."""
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
        step = [field for field in _STEP_FIELDS if field not in self._targets]
        close = difflib.get_close_matches(name.lower(), [*self._targets, *step], n=1)
        return InputError(
            f"Unknown hyperparameter {name!r}. {f'Did you mean {close[0]!r}? ' if close else ''}"
            f"{self.name} takes: {', '.join(sorted(self._targets)) or 'none'}. "
            f"The training step takes: {', '.join(sorted(step))}."
        )


class Wrapping(Factory):
    """A wrapper with its inner optimizer, which gets the hyperparameters that the wrapper lacks."""

    def __init__(self, outer: Factory, inner: Factory, inner_name: str) -> None:
        assert outer.signature.inner
        if inner.signature.inner:
            raise InputError(
                f"{INNER}={inner_name} wraps an optimizer itself. Write a function that builds "
                f"both:\n\n{outer.example('...')}"
            )
        self.name, self.make, self.signature = outer.name, outer.make, outer.signature
        self._outer, self._inner, self._inner_name = outer, inner, inner_name
        self.innermost, self.wants = inner.make, outer.wants | inner.wants
        self._slot = outer.signature.inner.name
        self._settings = (*outer._settings, INNER, self._slot)
        # There is one rate. Any other name that both have is `inner_NAME` for the inner one.
        self._inner_names = {
            f"{INNER}_{name}" if outer.takes(name) else name: name
            for name in inner._arguments
            if not (outer.rate_argument and name == inner.rate_argument)
        }
        self.needs = outer.needs | {
            name: inner.needs[own] for name, own in self._inner_names.items() if own in inner.needs
        }
        ours = {name: argument for name, argument in outer._arguments.items() if name != self._slot}
        self._take(ours | {name: inner._arguments[own] for name, own in self._inner_names.items()})
        renamed = {own: name for name, own in self._inner_names.items()}
        for name, target in inner._targets.items():
            if argument := renamed.get(target.argument):
                self._targets[f"{INNER}_{name}"] = target._replace(argument=argument)
        # A wrapper with momentum, as Schedule-Free's, replaces that of the optimizer within.
        self._moves_momentum = outer._first_of(_BETA_NAMES[0]) and self.takes(f"{INNER}_beta1")
        if self._moves_momentum:
            self._assign(self._preset, f"{INNER}_beta1", 0.0)

    def decisions(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        decided = {INNER: self._inner_name} | super().decisions(arguments)
        if self._moves_momentum and self.value_of(f"{INNER}_beta1", arguments) == 0:
            decided[f"{INNER}_beta1"] = 0
        return decided

    def __call__(self, supplies: Mapping[str, Any], arguments: Mapping[str, Any]) -> Any:
        outer, inner, names = self._outer, self._inner, self._inner_names
        ours = {name: value for name, value in arguments.items() if name not in names}
        theirs = {names[name]: value for name, value in arguments.items() if name in names}
        if outer.rate_argument and inner.rate_argument:
            theirs[inner.rate_argument] = ours[outer.rate_argument]
        if not self.signature.takes_inner_class:
            within = inner(supplies, theirs)
        elif self.signature.has_kwargs and not inner.needs and not any(map(outer.takes, theirs)):
            within, ours = inner.make, ours | theirs
        else:
            within = functools.partial(_built_within, inner, supplies, theirs)
        if self.signature.leading == INNER:
            return outer({**supplies, INNER: within}, ours)
        return outer(supplies, ours | {self._slot: within})


def _built_within(
    inner: Factory, supplies: Mapping[str, Any], arguments: dict[str, Any], params: Any, **more: Any
) -> Any:
    return inner({**supplies, "params": params}, more | arguments)
