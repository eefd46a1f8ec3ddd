"""Decides which hyperparameters to search, from the optimizer's signature and the flags."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from algoperf.algorithms.delivery import Delivery
from algoperf.algorithms.recipe import SCHEDULE_FIELDS
from algoperf.loader.sources import SubmissionSource
from algoperf.loader.submission import Submission
from algoperf.rules import RATE_NAMES
from algoperf.tuning import hyperparameters
from algoperf.tuning import search_space as spaces
from algoperf.tuning.hyperparameters import TuningRequest
from algoperf.tuning.search_space import Point, Range, SearchSpace

_REGULARISERS = ("dropout_rate", "label_smoothing")
# These are searched after the rate, the most important first. Each row lists alternative names.
_LATER_AXES = (
    ("weight_decay",),
    ("beta2", "one_minus_beta2"),
    ("warmup_factor",),
    ("momentum", "beta1", "one_minus_beta1"),
)
_SEARCHED_AS_COMPLEMENT = ("beta1", "beta2", "momentum")
_IN_PLACE_OF_ZERO = 0.01


class Axis(NamedTuple):
    """A hyperparameter that is searched on a logarithmic scale. A beta is searched as 1 - beta."""

    name: str
    start: float
    low: float = 0.0
    high: float = math.inf
    is_complement: bool = False
    starts_near: bool = False
    """Whether the start was the best value on a similar workload, so that short strides suffice."""

    @property
    def limits(self) -> tuple[float, float]:
        lowest = math.log10(self.low / self.start) if self.low else -math.inf
        return lowest, math.log10(self.high / self.start)

    def at(self, position: float) -> float:
        value = float(f"{self.start * 10**position:.4g}") if position else self.start
        value = min(max(value, self.low), self.high)
        return round(1 - value, 12) if self.is_complement else value


class Space(NamedTuple):
    points: SearchSpace
    """The points to try. If `rate` is searched, one point sets the other hyperparameters."""
    rate: Axis | None = None
    later_axes: tuple[Axis, ...] = ()
    is_given: bool = False
    """Whether the user chose the space or the rate."""
    regularisers: tuple[str, ...] = ()
    """The regularisers that are switched off, unless a point sets them."""

    def unregularised(self, has_own_model: bool) -> "Space":
        """Switches the regularisers off. A user's own model keeps the dropout that it was given."""
        off: Point = dict.fromkeys(self.regularisers, 0.0)
        if has_own_model and "dropout_rate" in off:
            off["dropout_rate"] = None
        stated = spaces.middle_point(self.points)
        unset = {name: value for name, value in off.items() if name not in stated}
        return self._replace(points=spaces.with_fixed(self.points, unset))

    def starting_near(self, rate: float | None) -> "Space":
        if not (self.rate and rate):
            return self
        return self._replace(rate=self.rate._replace(start=rate, starts_near=True))

    def flags_to_check(self, position: float) -> dict[str, Any]:
        """The flags of `algoperf run` for a check, with the searched rate at `position`."""
        if not self.regularisers and self.points == [{}]:
            return {"tuning_ruleset": "self", "tuning_search_space": None, "hparams": None}
        point = spaces.middle_point(self.points)
        if self.rate:
            point = point | {self.rate.name: self.rate.at(position)}
        return {"tuning_search_space": hyperparameters.NO_SEARCH_SPACE, "hparams": point}


def read(
    request: TuningRequest, source: SubmissionSource, probe: Callable[[Point], Delivery]
) -> Space:
    """Loads the submission and its framework. Hyperparameters with no effect are not searched."""
    submission, none = source.load(), hyperparameters.NO_SEARCH_SPACE
    wrapped, is_given = submission.wrapped, (request.search_space or none).lower() != none
    if wrapped and not is_given:
        request = request._replace(search_space=none)
    given = hyperparameters.read(request, source)
    hyperparameters.require_read(given, source)
    fixed = given.fixed or {}
    regularisers = tuple(
        name for name in _REGULARISERS if not (wrapped and wrapped.factory_at(fixed).takes(name))
    )
    if is_given:
        space = hyperparameters.search_space(given, submission)
        assert space is not None
        return _within(space)._replace(regularisers=regularisers)
    if wrapped:
        wrapped.configure(fixed)
        start, delivery = fixed, probe(fixed)
        wrapped.require_effect(fixed, delivery)
        wrapped.require_decay([fixed])
    else:
        # An unwrapped submission has no defaults, so its search space gives the starting point.
        usual = spaces.middle_point(given.space or [{}])
        start = usual | {name: 0.0 for name in _REGULARISERS if name in usual} | fixed
        start, delivery = (
            spaces.middle_point(hyperparameters.typed([start], given.space)),
            Delivery(),
        )
        if not start:
            return Space([{}])
    is_fixed = any(name in fixed for name in RATE_NAMES)
    rate = None if is_fixed or delivery.ignores_rate else _rate(start, submission)
    axes = (
        names for names in _LATER_AXES if not (delivery.unscheduled and names[0] in SCHEDULE_FIELDS)
    )
    later = (_later_axis(names, start, fixed, submission) for names in axes)
    return Space([start], rate, tuple(filter(None, later)), is_fixed, regularisers)


def _within(space: SearchSpace) -> Space:
    """A given space is searched adaptively too, if it varies only the rate, over a range."""
    if isinstance(space, dict):
        varied = {
            name: dimension
            for name, dimension in space.items()
            if not spaces.is_constant(dimension)
        }
        match list(varied.items()):
            case [(name, Range(low, high))] if name in RATE_NAMES and low > 0:
                point = spaces.middle_point(space)
                return Space([point], Axis(name, point[name], low, high), is_given=True)
    return Space(space, is_given=True)


def _value(name: str, point: Point, submission: Submission) -> Any:
    value = submission.wrapped.value_of(name, point) if submission.wrapped else point.get(name)
    return value if type(value) in (int, float) else None


def _rate(point: Point, submission: Submission) -> Axis | None:
    values = {name: _value(name, point, submission) for name in RATE_NAMES}
    return next((Axis(name, rate) for name, rate in values.items() if (rate or 0) > 0), None)


def _later_axis(
    names: tuple[str, ...], point: Point, fixed: Point, submission: Submission
) -> Axis | None:
    name = next(
        (candidate for candidate in names if _value(candidate, point, submission) is not None), None
    )
    wrapped = submission.wrapped
    if name is None or name in fixed:
        return None
    if wrapped and any(wrapped.factory_at(point).are_synonyms(name, other) for other in fixed):
        return None
    value, is_complement = _value(name, point, submission), name in _SEARCHED_AS_COMPLEMENT
    start = (1 - value if is_complement else value) or _IN_PLACE_OF_ZERO
    if start < 0:
        return None
    high = math.inf if name == "weight_decay" else max(start, 0.5)
    return Axis(name, start, high=high, is_complement=is_complement)
