"""What a comparison's folder already holds, and whether that still counts."""

import itertools
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from algoperf import files
from algoperf.errors import InputError, require_format
from algoperf.harness import records
from algoperf.harness.records import Outcome, TrialResult
from algoperf.studies.plan import Plan, Run, Trial, Workload, digest

FORMAT_VERSION = 1
SET_ASIDE = ".set_aside"
_CONDITIONS = "conditions.json"


class _Survey(NamedTuple):
    wanted: dict[str, Any]
    stored: dict[str, Any] | None
    valid: Path | None
    """Where the results under the wanted conditions lie now."""


class Ledger:
    """Reads a run's folder when it is first asked about, and changes it only in `tidy`.

    Each run's folder states the conditions of its trials. Under others, it is set aside by their
    digest, so going back to earlier conditions brings their results back.
    """

    def __init__(self, plan: Plan, data: Callable[[Workload], str | None], resources: str) -> None:
        """`data` gives a workload's fingerprint, or None if a dry run did not fetch the data."""
        self._plan, self._data, self._resources = plan, data, resources
        self._surveys: dict[Run, _Survey] = {}
        self._results: dict[Trial, TrialResult | None] = {}
        self._attempted: set[Trial] = set()

    def conditions(self, run: Run) -> dict[str, Any]:
        return self._survey(run).wanted

    def changes(self, run: Run) -> list[str]:
        """What differs, if the run's folder is to be set aside."""
        wanted, stored, _ = self._survey(run)
        return [x for x in wanted | stored if stored.get(x) != wanted.get(x)] if stored else []

    def result(self, trial: Trial) -> TrialResult | None:
        if trial not in self._results:
            folder = self._survey(trial.run).valid
            self._results[trial] = (
                records.read_result(folder / trial.folder.name) if folder else None
            )
        return self._results[trial]

    def record(self, trial: Trial, result: TrialResult | None) -> None:
        self._results[trial] = result
        self._attempted.add(trial)

    def has_failed(self, trial: Trial) -> bool:
        result = self.result(trial)
        return result is None or result.outcome == Outcome.FAILED

    def is_done(self, trial: Trial) -> bool:
        """A trial that failed is tried once by each command."""
        result = self.result(trial)
        if trial in self._attempted:
            return True
        if result and result.outcome == Outcome.MAX_TIME:
            return result.submission_time >= (self.time_to_beat(trial) or math.inf)
        return not self.has_failed(trial)

    def time_to_beat(self, trial: Trial) -> float | None:
        """Where pruning is asked for, the time of the fastest trial of this study so far."""
        rivals = trial.run.trials if self._plan.settings.prune else ()
        results = filter(None, map(self.result, rivals))
        return min((each.time_to_target for each in results if each.steps_to_target), default=None)

    def tidy(self, runs: Iterable[Run]) -> None:
        """Each step is one rename, so a kill at any moment loses nothing."""
        for run in runs:
            wanted, stored, _ = self._survey(run)
            if stored == wanted:
                continue
            with files.storing(run.folder):
                if stored:
                    _move(run.folder, _unused(self._aside(run, stored)))
                if (earlier := self._aside(run, wanted)).exists():
                    for stale in run.folder.glob(f".*{files.PARTIAL_SUFFIX}"):
                        stale.unlink()
                    _move(earlier, run.folder)
                run.folder.mkdir(parents=True, exist_ok=True)
            files.write_json(run.folder / _CONDITIONS, {"format_version": FORMAT_VERSION} | wanted)
            self._surveys[run] = _Survey(wanted, wanted, run.folder)
            for trial in run.trials:
                self._results.pop(trial, None)  # It names the folder that it was read from.

    def _survey(self, run: Run) -> _Survey:
        if run in self._surveys:
            return self._surveys[run]
        settings, stored = self._plan.settings, _read_conditions(run.folder)
        wanted = run.facts | {
            "data": self._data(run.workload) or (stored or {}).get("data"),
            "seed": run.seed,
            "ruleset": settings.ruleset,
            "precision": settings.precision,
            "micro_batches": settings.micro_batches,
            "eval_splits": sorted(each.strip() for each in settings.eval_splits.split(",")),
            "resources": self._resources,
        }
        folder = run.folder if stored == wanted else self._aside(run, wanted)
        self._surveys[run] = _Survey(wanted, stored, folder if folder.exists() else None)
        return self._surveys[run]

    def _aside(self, run: Run, conditions: dict[str, Any]) -> Path:
        root = self._plan.root
        return root / SET_ASIDE / run.folder.relative_to(root) / digest(conditions)


def _read_conditions(folder: Path) -> dict[str, Any] | None:
    path = folder / _CONDITIONS
    if not path.exists():
        if any(folder.glob("trial_*")):
            raise InputError(
                f"{folder} holds trials that no comparison made. Choose another --experiment_dir."
            )
        return None
    content = files.read_json(path)
    try:
        require_format(content.pop("format_version", None), FORMAT_VERSION, path)
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}. Move its folder away.") from None
    return content


def _unused(path: Path) -> Path:
    others = (path.with_name(f"{path.name}_{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], others) if not each.exists())


def _move(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    source.replace(destination)
