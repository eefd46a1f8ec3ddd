"""A workload's target, and when a trial's evals reach it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from algoperf.definitions import Definition

Row: TypeAlias = Mapping[str, float]


class Target(NamedTuple):
    metric: str
    value: float
    higher_is_better: bool

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1

    def first_hit(self, values: Iterable[float]) -> int | None:
        """A value that equals the target reaches it, though it stops no trial. NaN never does."""
        sign = self.sign
        goal = sign * self.value
        return next((index for index, value in enumerate(values) if sign * value >= goal), None)

    def crossing(self, costs: Sequence[float], values: Sequence[float]) -> float:
        """The cost at which the straight line between two evals first meets the target."""
        if (hit := self.first_hit(values)) is None:
            return math.inf
        if not hit or not math.isfinite(gain := values[hit] - values[hit - 1]):
            return costs[hit]
        return costs[hit] - (costs[hit] - costs[hit - 1]) * (values[hit] - self.value) / gain

    def best(self, values: Iterable[float]) -> float | None:
        choose = max if self.higher_is_better else min
        return choose(filter(math.isfinite, values), default=None)

    def gap(self, values: Iterable[float]) -> float:
        best = self.best(values)
        return math.inf if best is None else max(0.0, self.sign * (self.value - best))

    def relaxed(self, share: float) -> "Target":
        return self._replace(value=self.value - self.sign * share * abs(self.value))


def validation_value(row: Row, definition: Definition) -> float:
    return row.get(f"validation/{definition.target_metric_name}", math.nan)


def first_row_at_target(rows: Sequence[Row], definition: Definition) -> Row | None:
    """Its `score` is the time to target."""
    index = target_of(definition).first_hit(validation_value(row, definition) for row in rows)
    return None if index is None else rows[index]


def best_value(rows: Sequence[Row], definition: Definition) -> float | None:
    return target_of(definition).best(validation_value(row, definition) for row in rows)


def target_of(definition: Definition) -> Target:
    return Target(
        definition.target_metric_name,
        definition.validation_target_value,
        definition.higher_is_better,
    )
