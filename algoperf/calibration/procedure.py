"""A calibration from start to end: for each budget in turn, tune, choose a target, and prove it."""

import contextlib
import dataclasses
import itertools
import math
import os
from collections.abc import Iterator
from typing import Any

from absl import logging

import algoperf
from algoperf import engines, files, workloads
from algoperf.calibration import criteria, writing
from algoperf.calibration.bench import Bench, Budget, Job
from algoperf.calibration.criteria import Check, Course
from algoperf.calibration.settings import CalibrateSettings
from algoperf.definitions import calibration, load_definition
from algoperf.harness import folders, provenance
from algoperf.rules import FRAMEWORKS
from algoperf.scoring.trials import Target

FORMAT_VERSION = 1
RECORD = "calibration.json"
_SEEDS_TO_CHOOSE = 2
_SEEDS_WITH_NO_FLAGS = 3
_NO_FLAGS = 0
_NO_TARGET = (
    f"No value takes tuned NAdamW {criteria.EARLIEST:.0%} to {criteria.LATEST:.0%} of the budget "
    "and is also reached with no flags."
)


def calibrate(workload: str | os.PathLike[str], **flags: Any) -> dict[str, Any]:
    """Calibrates a mini target and budget, and returns the content of `calibration.json`.

    The keywords are the flags of `algoperf calibrate`.
    """
    return Calibration(CalibrateSettings(workload=os.fspath(workload), **flags)).run()


@dataclasses.dataclass
class Attempt:
    budget: Budget
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    """Of the longest whole trial, in each framework."""
    point: int | None = None
    target: Target | None = None
    checks: list[Check] = dataclasses.field(default_factory=list)
    problem: str | None = None


class Calibration:
    def __init__(self, settings: CalibrateSettings) -> None:
        self.settings = settings
        self.definition = definition = load_definition(settings.workload, "mini")
        self.frameworks = self._frameworks()
        for framework in self.frameworks:
            workloads.require_framework(definition, framework)
        self._file = writing.file_of(settings.workload, definition) if settings.write else None
        self._bench = Bench(settings, definition, self.frameworks[0])
        self._kind = Target(definition.target_metric_name, math.nan, definition.higher_is_better)
        self.record = self._bench.root / RECORD

    def _frameworks(self) -> list[str]:
        if only := self.settings.framework or self.definition.get("framework"):
            return [only]
        return list(filter(engines.is_installed, FRAMEWORKS)) or [FRAMEWORKS[0]]

    def run(self) -> dict[str, Any]:
        attempts: list[Attempt] = []
        with contextlib.ExitStack() as scope:
            folders.lock(self._bench.root, None, until=scope, flag="--experiment_dir")
            scope.enter_context(self._bench.start(self.frameworks))
            for budget in itertools.islice(self._budgets(attempts), self.settings.attempts):
                attempts.append(attempt := Attempt(budget))
                attempt.problem = (
                    self._tune(attempt) or self._choose(attempt) or self._prove(attempt)
                )
                if not attempt.problem:
                    break
                logging.info("%d steps will not do. %s", budget.step_hint, attempt.problem)
            self._bench.require_unchanged()
            record = self._describe(attempts)
            files.write_json(self.record, record)
        if self._file and record["fields"]:
            writing.write(self._file, record["fields"])
        return record

    def _budgets(self, attempts: list[Attempt]) -> Iterator[Budget]:
        """The definition's, then ever further from it; but none that must take too long."""
        steps, period = self.definition.step_hint, self.definition.eval_period_steps
        evals = max(criteria.FEWEST_EVALS, steps // period)

        def fits(step_hint: int) -> bool:
            return not any(
                max(each.seconds.values()) > self.settings.trial_sec
                and step_hint >= each.budget.step_hint
                for each in attempts
            )

        period = max(1, round(steps / evals))
        yield Budget(period * evals, period)
        for power in itertools.count(1):
            periods = period >> power, period << power
            budgets = [Budget(each * evals, each) for each in periods]
            if not (periods[0] or fits(budgets[1].step_hint)):
                return
            yield from (each for each in budgets if each.step_hint and fits(each.step_hint))

    def _whole_trials(self, attempt: Attempt, jobs: list[Job]) -> dict[Job, Course]:
        courses = self._bench.run(jobs, attempt.budget)
        for job, course in courses.items():
            longest = attempt.seconds.get(job.framework, 0)
            attempt.seconds[job.framework] = max(longest, course.seconds)
        return courses

    def _lateness(self, attempt: Attempt) -> str | None:
        longest, limit = max(attempt.seconds.values()), self.settings.trial_sec
        message = f"A trial takes {longest:.3g} s, and --trial_sec is {limit:g}."
        return message if longest > limit else None

    def _tune(self, attempt: Attempt) -> str | None:
        """This and the next two stages fill the attempt in, and return what ends it."""
        logging.info("Tuning NAdamW for a budget of %d steps.", attempt.budget.step_hint)
        points = range(len(self._bench.points))
        jobs = [Job(self.frameworks[0], self.settings.rng_seed, point) for point in points]
        courses = self._whole_trials(attempt, jobs)
        attempt.point = criteria.fastest_point(self._kind, list(courses.values()))
        return self._lateness(attempt) or (_NO_TARGET if attempt.point is None else None)

    def _choose(self, attempt: Attempt) -> str | None:
        assert attempt.point is not None
        logging.info("Point %d is the fastest. Choosing a target.", attempt.point + 1)
        seeds = range(self.settings.rng_seed, self.settings.rng_seed + _SEEDS_TO_CHOOSE)
        tuned = [[Job(each, seed, attempt.point) for seed in seeds] for each in self.frameworks]
        no_flags = [Job(each, seed, _NO_FLAGS) for each in self.frameworks for seed in seeds]
        courses = self._whole_trials(attempt, [*itertools.chain(*tuned), *no_flags])
        attempt.target = criteria.choose(
            self._kind,
            [[courses[job] for job in jobs] for jobs in tuned],
            [courses[job] for job in no_flags],
        )
        return self._lateness(attempt) or (None if attempt.target else _NO_TARGET)

    def _prove(self, attempt: Attempt) -> str | None:
        target, point = attempt.target, attempt.point
        assert target and point is not None
        logging.info("Trying %s %s on fresh seeds.", target.metric, target.value)
        first = self.settings.rng_seed + _SEEDS_TO_CHOOSE
        seeds = range(first, first + self.settings.seeds)
        for framework in self.frameworks:
            tuned = [Job(framework, seed, point) for seed in seeds]
            no_flags = [Job(framework, seed, _NO_FLAGS) for seed in seeds[:_SEEDS_WITH_NO_FLAGS]]
            slow = Job(framework, first, point, is_slowed=True)
            courses = self._bench.run([slow, *no_flags, *tuned], attempt.budget, target)
            best, plain = ([courses[job] for job in jobs] for jobs in (tuned, no_flags))
            attempt.checks += criteria.judge(framework, target, best, plain, courses[slow])
            if failed := [check for check in attempt.checks if not check.passed]:
                return " ".join(map(str, failed))
        return None

    def _fields(self, attempt: Attempt) -> dict[str, Any]:
        assert attempt.target
        seconds = _two_digits(max(attempt.seconds.values()))
        share = attempt.budget.eval_period_steps / attempt.budget.step_hint
        fields = {
            "validation_target_value": attempt.target.value,
            **attempt.budget._asdict(),
            "max_allowed_runtime_sec": seconds,
            "eval_period_time_sec": _two_digits(seconds * share),
        }
        return fields | {calibration.FIELD: calibration.seal(self.definition, **fields)}

    def _describe(self, attempts: list[Attempt]) -> dict[str, Any]:
        def describe(attempt: Attempt) -> dict[str, Any]:
            return {
                **attempt.budget._asdict(),
                "seconds": attempt.seconds,
                "tuned_point": None if attempt.point is None else attempt.point + 1,
                "target": attempt.target and attempt.target.value,
                "checks": [
                    check._asdict() | {"value": check.value if math.isfinite(check.value) else None}
                    for check in attempt.checks
                ],
                "problem": attempt.problem,
            }

        return {
            "format_version": FORMAT_VERSION,
            "algoperf_version": algoperf.__version__,
            "workload": self.definition.name,
            "metric": self._kind.metric,
            "cpu_model_name": provenance.cpu_model_name(),
            "resources": self._bench.resources,
            "rng_seed": self.settings.rng_seed,
            "fields": None if attempts[-1].problem else self._fields(attempts[-1]),
            "attempts": list(map(describe, attempts)),
        }


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")
