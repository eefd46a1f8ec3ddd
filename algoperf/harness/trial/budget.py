"""When an eval is due and when training must stop: by seconds, or by examples."""

import dataclasses
import math
from typing import NamedTuple

from algoperf.definitions import Definition
from algoperf.errors import InputError
from algoperf.rules import RULES


class Moment(NamedTuple):
    step: int
    seconds: float


@dataclasses.dataclass(frozen=True)
class TimeBudget:
    seconds: float
    eval_period: float

    @property
    def tolerance(self) -> float:
        """The seconds by which ranks may notice a deadline late."""
        return 0.01 * self.eval_period

    def next_deadline(self, last_eval: Moment) -> float:
        return min(last_eval.seconds + self.eval_period, self.seconds)

    def share_used(self, step: int, seconds: float) -> float:
        return seconds / self.seconds

    def period_has_passed(self, step: int, seconds: float, last_eval: Moment) -> bool:
        return seconds - last_eval.seconds >= self.eval_period


@dataclasses.dataclass(frozen=True)
class ExampleBudget:
    """A budget in examples, so that a slow machine reaches the same targets at the same steps."""

    examples: int
    eval_period: int
    batch_size: int
    tolerance = 1.0  # Only --max_time_sec needs this.

    def next_deadline(self, last_eval: Moment) -> float:
        return math.inf

    def share_used(self, step: int, seconds: float) -> float:
        return step / (self.examples // self.batch_size)

    def period_has_passed(self, step: int, seconds: float, last_eval: Moment) -> bool:
        size, period = self.batch_size, self.eval_period
        return step * size // period > last_eval.step * size // period


Budget = TimeBudget | ExampleBudget


def require_target(definition: Definition) -> None:
    if definition.validation_target_value is None:
        raise InputError(
            f"{definition.name} has no validation_target_value at {definition.scale} scale. Set "
            "one, or let `algoperf calibrate --write` find one for the mini scale."
        )


def usual_batch_size(definition: Definition) -> int:
    """The batch size at which `step_hint` counts steps."""
    is_official = definition.scale == "full" and "source" not in definition
    return definition.baseline_batch_size if is_official else definition.batch_size


def budget_for(definition: Definition, tuning_ruleset: str, batch_size: int) -> Budget:
    multiplier = RULES[definition.rules].budget_multiplier(tuning_ruleset)
    if definition.scale == "full":
        seconds = multiplier * definition.max_allowed_runtime_sec
        return TimeBudget(seconds, definition.eval_period_time_sec)
    examples = int(multiplier * definition.step_hint * definition.batch_size)
    if batch_size > examples:
        raise InputError(
            f"One batch of {batch_size:,} exceeds the whole budget of {examples:,} examples at "
            f"{definition.scale} scale. Lower get_batch_size."
        )
    return ExampleBudget(examples, definition.eval_period_steps * definition.batch_size, batch_size)
