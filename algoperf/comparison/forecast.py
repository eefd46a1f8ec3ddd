"""Estimates how long the missing trials will take, and logs the progress."""

import collections
import time

from absl import logging

from algoperf.comparison.plan import Plan, Trial
from algoperf.rules import RATE_NAMES, RULES
from algoperf.runlog.records import Outcome, TrialResult

_OUTCOMES = {
    Outcome.DIVERGED: "diverged",
    Outcome.FAILED: "failed",
    Outcome.MAX_TIME: "pruned",
    Outcome.MAX_STEPS: "stopped early, since it fell behind the best trial",
}


class Forecast:
    """Expects a trial to take the mean time of its workload's earlier ones, or else the budget."""

    def __init__(self, plan: Plan, jobs: int, gpus_per_trial: int) -> None:
        self._jobs, self._gpus_per_trial = jobs, gpus_per_trial
        self._is_full, self._rules = plan.settings.scale == "full", RULES[plan.settings.rules]
        multiplier = self._rules.budget_multiplier(plan.settings.ruleset)
        self._budgets = {
            workload.name: multiplier * workload.definition.max_allowed_runtime_sec
            for workload in plan.workloads
        }
        self._seconds: dict[str, list[float]] = collections.defaultdict(list)
        self._starts: dict[Trial, float] = {}
        self._ended = 0

    def learn(self, trial: Trial, result: TrialResult | None) -> None:
        seconds = self._seconds[trial.run.workload.name]
        if start := self._starts.pop(trial, None):
            seconds.append(time.monotonic() - start)
        elif result:
            seconds.append(result.submission_time)

    def started(self, trial: Trial) -> None:
        self._starts[trial] = time.monotonic()

    def ended(
        self, trial: Trial, result: TrialResult | None, left: collections.Counter[str]
    ) -> None:
        self.learn(trial, result)
        self._ended += 1
        point = trial.run.point or {}
        rate = "".join(f", rate {point[name]:.3g}" for name in RATE_NAMES if name in point)
        rest = f" About {self.time_for(left)} left." if left.total() else ""
        total = self._ended + left.total()
        logging.info(
            "[%d/%d] %s%s: %s.%s", self._ended, total, trial, rate, _outcome(trial, result), rest
        )

    def gpu_hours(self, trials: collections.Counter[str]) -> str | None:
        hours = self._seconds_for(trials) / 3600
        if self._gpus_per_trial:
            return f"That is about {_rounded(hours * self._gpus_per_trial)} GPU-hours."
        if not self._is_full:
            return None
        official = _rounded(hours * int(self._rules.hardware.split()[0]))
        return f"The budgets are meant for {self._rules.hardware}: about {official} GPU-hours."

    def _seconds_for(self, trials: collections.Counter[str]) -> float:
        def typical(name: str) -> float:
            known = self._seconds[name]
            return sum(known) / len(known) if known else self._budgets[name]

        return sum(typical(name) * left for name, left in trials.items())

    def time_for(self, trials: collections.Counter[str]) -> str:
        seconds = self._seconds_for(trials) / max(1, min(self._jobs, trials.total()))
        for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
            if seconds >= 2 * size:
                return f"{seconds / size:.0f} {unit}"
        return f"{max(seconds, 1):.0f} s"


def _rounded(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 10 else f"{hours:.2g}"


def _outcome(trial: Trial, result: TrialResult | None) -> str:
    has_no_target = trial.run.stage.startswith("calibration")
    if has_no_target and result and result.outcome in (Outcome.BUDGET, Outcome.MAX_STEPS):
        return f"{trial.run.workload.definition.target_metric_name} {result.best_value or 0:.4g}"
    if result and result.steps_to_target:
        return f"target in {result.time_to_target:.3g} s, at step {result.steps_to_target:,}"
    return _OUTCOMES.get(Outcome(result.outcome), "missed") if result else "failed"
