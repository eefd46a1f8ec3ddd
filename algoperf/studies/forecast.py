"""How long the missing trials will take, and the lines that say so."""

import collections
import time
from collections.abc import Mapping, Sequence

from absl import logging

from algoperf.data.progress import readable_size
from algoperf.harness.records import Outcome, TrialResult
from algoperf.rules import RULES
from algoperf.scoring.audit import count
from algoperf.studies.ledger import SET_ASIDE, Ledger
from algoperf.studies.plan import Plan, Trial

# Weights, gradients and two moments, in float32.
_BYTES_A_PARAMETER = 16
_BYTES_OF_LOGS = 100_000


def disk_bytes(trials: Sequence[Trial], parameters: Mapping[str, int]) -> int:
    """A trial keeps its last checkpoint."""
    sizes = (parameters[trial.run.workload.written] for trial in trials)
    return sum(_BYTES_OF_LOGS + _BYTES_A_PARAMETER * size for size in sizes)


class Forecast:
    """A workload's trials take what its earlier ones took; at first, their nominal budget."""

    def __init__(self, plan: Plan, ledger: Ledger, jobs: int) -> None:
        self._plan, self._ledger, self._jobs = plan, ledger, jobs
        self.missing = [trial for trial in plan.trials if not ledger.is_done(trial)]
        self._left = collections.Counter(trial.run.workload.written for trial in self.missing)
        multiplier = RULES[plan.settings.rules].budget_multiplier(plan.settings.tuning_ruleset)
        self._budgets = {
            each.written: multiplier * each.definition.max_allowed_runtime_sec
            for each in plan.workloads
        }
        self._seconds: collections.Counter[str] = collections.Counter()
        self._counts: collections.Counter[str] = collections.Counter()
        for trial, result in ledger.results.items():
            self._learn(trial, result.submission_time)
        self._starts: dict[Trial, float] = {}

    def announce(self, resources: str, disk: int) -> None:
        plan, settings, changes = self._plan, self._plan.settings, self._ledger.changes
        names = [each.name for each in plan.algorithms]
        logging.info(
            "Comparing %s in %s, at %s scale, under rules %s with %s tuning, in %s.",
            *(", ".join(names), plan.framework, settings.scale, settings.rules),
            *(settings.tuning_ruleset, plan.root),
        )
        logging.info(
            "Plan: %s on %s, in %s of %s. That is %s, of which %d are done.",
            count(len(names), "algorithm"),
            count(len(plan.workloads), "workload"),
            count(plan.studies, "study"),
            count(plan.trials_a_study, "trial"),
            count(len(plan.trials), "trial"),
            len(plan.trials) - len(self.missing),
        )
        if changes:
            logging.info(
                "Changed since the last run: %s. The results from before go to %s.",
                ", ".join(sorted({name for names in changes.values() for name in names})),
                plan.root / SET_ASIDE,
            )
        if self.missing:
            logging.info(
                "To run: %d, %d at a time on %s; about %s, and %s of disk.",
                *(len(self.missing), self._jobs, resources, self._time_left(), readable_size(disk)),
            )

    def started(self, trial: Trial) -> None:
        self._starts[trial] = time.monotonic()

    def ended(self, trial: Trial, result: TrialResult | None) -> None:
        if start := self._starts.pop(trial, None):
            self._learn(trial, time.monotonic() - start)
        elif result:
            self._learn(trial, result.submission_time)
        self._left[trial.run.workload.written] -= 1
        done, total = len(self.missing) - self._left.total(), len(self.missing)
        left = f" About {self._time_left()} left." if done < total else ""
        logging.info("[%d/%d] %s: %s.%s", done, total, trial, _outcome(result), left)

    def _learn(self, trial: Trial, seconds: float) -> None:
        name = trial.run.workload.written
        self._seconds[name] += seconds  # type: ignore[assignment]
        self._counts[name] += 1

    def _time_left(self) -> str:
        def typical(name: str) -> float:
            known = self._counts[name]
            return self._seconds[name] / known if known else self._budgets[name]

        at_a_time = max(1, min(self._jobs, self._left.total()))
        seconds = sum(typical(name) * left for name, left in self._left.items()) / at_a_time
        for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
            if seconds >= 2 * size:
                return f"{seconds / size:.0f} {unit}"
        return f"{max(seconds, 1):.0f} s"


def _outcome(result: TrialResult | None) -> str:
    if result and result.steps_to_target:
        return f"target in {result.time_to_target:.3g} s, at step {result.steps_to_target:,}"
    words = {Outcome.DIVERGED: "diverged", Outcome.FAILED: "failed", Outcome.MAX_TIME: "pruned"}
    return words.get(Outcome(result.outcome), "missed") if result else "failed"
