"""Runs a comparison's target search for one workload, and records the result."""

import contextlib
import os
from typing import Any

from algoperf import files
from algoperf.comparison import target_search, tasks
from algoperf.comparison.agenda import Agenda
from algoperf.comparison.calibration import writing
from algoperf.comparison.calibration.settings import CalibrateSettings
from algoperf.comparison.execution import Executor
from algoperf.comparison.plan import Plan
from algoperf.comparison.replay import Pending
from algoperf.comparison.target_search import Attempt
from algoperf.definitions import calibration as seals
from algoperf.definitions import load_definition
from algoperf.harness import provenance
from algoperf.version import __version__

FORMAT_VERSION = 2
RECORD = "calibration.json"
_CHECKS = 10


def calibrate(workload: str | os.PathLike[str], **flags: Any) -> dict[str, Any]:
    """Calibrates a mini target and budget, and returns the content of `calibration.json`.

    The keywords are the flags of `algoperf calibrate`.
    """
    return Calibration(CalibrateSettings(workload=os.fspath(workload), **flags)).run()


class Calibration:
    def __init__(self, settings: CalibrateSettings) -> None:
        self.settings = settings
        self.definition = definition = load_definition(settings.workload, "mini")
        self._seal = seals.seal(definition)
        self._file = writing.file_of(settings.workload, definition) if settings.write else None
        self._plan = Plan(settings.for_comparison(definition.name))
        self.record = self._plan.root / RECORD

    def run(self) -> dict[str, Any]:
        settings, attempts = self.settings, list[Attempt]()
        options = target_search.Options(
            settings.seeds, settings.attempts, settings.trial_sec, _CHECKS
        )

        def agenda() -> Agenda:
            replay.restart()
            with contextlib.suppress(Pending):
                attempts[:] = target_search.calibrate(replay, self._plan.workloads[0], options)
            return replay.agenda

        with Executor(self._plan) as executor:
            replay = executor.replay()
            executor.complete(agenda)
            if seals.seal(load_definition(settings.workload, "mini")) != self._seal:
                raise tasks.changed_meanwhile("definition or code", settings.workload)
            record = self._describe(attempts, executor.resources)
            files.write_json(self.record, record)
        if self._file and record["fields"]:
            writing.write(self._file, record["fields"])
        return record

    def _fields(self, attempt: Attempt) -> dict[str, Any]:
        seconds = _two_digits(attempt.seconds)
        period = _two_digits(seconds * attempt.eval_period_steps / attempt.step_hint)
        fields = attempt.fields | {
            "max_allowed_runtime_sec": seconds,
            "eval_period_time_sec": period,
        }
        return fields | {seals.FIELD: seals.seal(self.definition, **fields)}

    def _describe(self, attempts: list[Attempt], resources: str) -> dict[str, Any]:
        framework = self._plan.framework
        return {
            "format_version": FORMAT_VERSION,
            "algoperf_version": __version__,
            "workload": self.definition.name,
            "metric": self.definition.target_metric_name,
            "baseline": self._plan.algorithms[0].name,
            "cpu_model_name": provenance.cpu_model_name(),
            "resources": resources,
            "rng_seed": self.settings.rng_seed,
            "fields": None if attempts[-1].problem else self._fields(attempts[-1]),
            "attempts": [
                attempt._asdict() | {"seconds": {framework: attempt.seconds}}
                for attempt in attempts
            ],
        }


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")
