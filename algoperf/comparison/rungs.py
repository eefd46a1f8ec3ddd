"""The rungs of a trend: what `--vary` asks for, and how each rung changes a workload."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from algoperf.errors import InputError, require_choice

if TYPE_CHECKING:
    from algoperf.definitions import Definition

AXES = ("length", "width", "batch_size")
# A ladder that starts this far up was most likely written in sizes, and not in multiples.
_LOOKS_LIKE_A_SIZE = 8
_FACTORS = (0.001, 10_000)
_FEWEST_STEPS = 10


class Rung(NamedTuple):
    axis: str
    factor: float

    @property
    def folder(self) -> str:
        return f"{self.axis}_{self.factor:g}x"

    def changes(self, definition: "Definition") -> dict[str, Any]:
        """The overrides that make this rung. Its target is still to be found."""
        changes: dict[str, Any]
        if self.axis == "width":
            changes = {name: self._widened(value) for name, value in _widths(definition).items()}
        else:
            # A larger batch takes fewer steps, so that the budget in examples stays.
            stretch = self.factor if self.axis == "length" else 1 / self.factor
            changes = {
                name: max(1, round(stretch * definition[name]))
                for name in ("step_hint", "eval_period_steps")
            }
        if self.axis == "length":  # The first forecast of a comparison's time rests on these.
            times = "max_allowed_runtime_sec", "eval_period_time_sec"
            changes |= {name: self.factor * definition[name] for name in times}
        if self.axis == "batch_size":
            changes["batch_size"] = self._whole(definition.batch_size)
        if (steps := changes.get("step_hint", math.inf)) < _FEWEST_STEPS:
            raise InputError(
                f"--vary: at {self.factor:g} times its {self.axis}, {definition.name} would have a "
                f"budget of only {steps} steps. Leave that rung out, or raise --config=step_hint."
            )
        return changes | {"validation_target_value": "null"}

    def size(self, definition: "Definition") -> str:
        """Says in words where the changed `definition` lies on the axis."""
        if self.axis == "width":
            return "width " + ", ".join(
                map(str, _as_list(next(iter(_widths(definition).values()))))
            )
        steps = f"{definition.step_hint:,} steps"
        return steps if self.axis == "length" else f"{steps} of {definition.batch_size:,}"

    def _widened(self, width: int | list[int]) -> int | list[int]:
        if isinstance(width, int):
            return self._whole(width)
        # A layer of one unit is the model's output.
        return [size if size == 1 else self._whole(size) for size in width]

    def _whole(self, size: int) -> int:
        if not math.isclose(scaled := self.factor * size, round(scaled)):
            raise InputError(
                f"--vary: {self.factor:g} times a {self.axis} of {size} is no whole number."
            )
        return round(scaled)


def parse(text: str) -> list[Rung]:
    axis, _, listed = (part.strip() for part in text.partition("="))
    require_choice("axis in --vary", axis, AXES)
    example = f"as in --vary={axis}=1,2,4"
    try:
        factors = sorted({float(f"{float(word):g}") for word in listed.split(",") if word.strip()})
    except ValueError:
        raise InputError(f"--vary takes numbers, {example}, and not {listed!r}.") from None
    low, high = _FACTORS
    if len(factors) < 2 or not all(low <= factor <= high for factor in factors):
        raise InputError(f"--vary needs two or more multiples from {low} to {high:,}, {example}.")
    if factors[0] >= _LOOKS_LIKE_A_SIZE:
        raise InputError(
            f"--vary takes multiples of each workload's own {axis}, {example}, but these look "
            "like sizes. To start from another size, set it with --config."
        )
    return [Rung(axis, factor) for factor in factors]


def _widths(definition: "Definition") -> dict[str, Any]:
    """The fields that make up the workload's width, with their values."""
    widths = {}
    for name in map(str.strip, definition.get("width", "model.width").split(",")):
        key = name.removeprefix("model.")
        value = definition.model.get(key)
        if not all(type(size) is int for size in _as_list(value)):
            raise InputError(
                f"--vary=width needs whole numbers in model.{key} of {definition.name}. In its "
                "definition, name the arguments that set the width, as in `width: model.hidden`."
            )
        widths[f"model.{key}"] = value
    return widths


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
