"""The target and the budget by which a workload's trials are scored."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from algoperf.errors import InputError
from algoperf.rules import RULES
from algoperf.scoring.logs import Trial, defined_facts
from algoperf.scoring.setups import agreed
from algoperf.scoring.trials import Target

_TARGET = (
    "workload.target_metric_name",
    "workload.validation_target_value",
    "workload.higher_is_better",
)


class Workload(NamedTuple):
    target: Target
    budget_unit: str
    """Seconds at full scale, and otherwise examples."""
    budget: float
    eval_period_sec: float
    step_hint: float = 0
    """For self-tuning, it is multiplied by the same factor as the budget."""


class Terms(NamedTuple):
    """What all trials of a scoring share."""

    scale: str
    rules: str
    tuning_ruleset: str

    def logged(self, name: str, trials: list[Trial]) -> Workload:
        """Our logs record their workload. For the reference's logs, the rules define it."""

        def of(trial: Trial) -> Workload:
            return self._workload(trial.setup) if trial.is_ours else self.defined(name)

        agreed(trials, f"the target of {name}", lambda trial: of(trial).target[:2])
        agreed(trials, f"the budget of {name}", lambda trial: float(of(trial).budget))
        return of(trials[0]) if trials else self.defined(name)

    def defined(self, name: str) -> Workload:
        facts = defined_facts(name, self.scale, self.rules)
        if facts is None:
            raise InputError(
                f"{name} is no workload of the benchmark. Leave it out with --workloads."
            )
        return self._workload(facts)

    def _workload(self, facts: Mapping[str, Any]) -> Workload:
        unit, budget = "seconds", facts["workload.max_allowed_runtime_sec"]
        if self.scale != "full":
            unit, budget = "examples", facts["workload.step_hint"] * facts["workload.batch_size"]
        multiplier = RULES[self.rules].budget_multiplier(self.tuning_ruleset)
        return Workload(
            Target(*(facts[fact] for fact in _TARGET)),
            unit,
            budget * multiplier,
            facts["workload.eval_period_time_sec"],
            facts.get("workload.step_hint", 0) * multiplier,
        )
