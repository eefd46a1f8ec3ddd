"""What a comparison's folder already holds, and whether that still counts."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from algoperf import files
from algoperf.errors import InputError, require_format
from algoperf.harness import records
from algoperf.harness.records import Outcome, TrialResult
from algoperf.studies.plan import Plan, Run, Trial, digest

FORMAT_VERSION = 1
SET_ASIDE = ".set_aside"
_CONDITIONS = "conditions.json"


class Ledger:
    """Reads the folder at once, and changes it only in `tidy`.

    Each run's folder states the conditions of its trials. Under others, it is set aside by their
    digest, so going back to earlier conditions brings their results back.
    """

    def __init__(self, plan: Plan, data: Mapping[str, str | None], resources: str) -> None:
        """`data` has each workload's fingerprint, or None if a dry run did not fetch the data."""
        self._plan = plan
        self._wanted: dict[Run, dict[str, Any]] = {}
        self._stored: dict[Run, dict[str, Any] | None] = {}
        self.changes: dict[Run, list[str]] = {}
        """For each run that is to be set aside, what differs."""
        sources = {run: self._survey(run, data, resources) for run in plan.runs}
        self.results: dict[Trial, TrialResult] = {}
        for trial in plan.trials:
            folder = sources[trial.run]
            if folder and (result := records.read_result(folder / trial.folder.name)):
                self.results[trial] = result

    def is_done(self, trial: Trial) -> bool:
        result = self.results.get(trial)
        if result and result.outcome == Outcome.MAX_TIME:
            return result.submission_time >= (self.time_to_beat(trial) or float("inf"))
        return result is not None and result.outcome != Outcome.FAILED

    def time_to_beat(self, trial: Trial) -> float | None:
        """Where pruning is asked for, the time of the fastest trial of this study so far."""
        rivals = (Trial(trial.run, n) for n in range(1, trial.run.algorithm.trials + 1))
        results = filter(None, map(self.results.get, rivals)) if self._plan.settings.prune else ()
        return min((each.time_to_target for each in results if each.steps_to_target), default=None)

    def tidy(self) -> None:
        """Each step is one rename, so a kill at any moment loses nothing."""
        for run, wanted in self._wanted.items():
            stored = self._stored[run]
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

    def _survey(self, run: Run, data: Mapping[str, str | None], resources: str) -> Path | None:
        """Where this run's valid results lie now."""
        settings, stored = self._plan.settings, _read_conditions(run.folder)
        wanted = run.algorithm.facts | run.workload.facts
        wanted |= {
            "data": data[run.workload.written] or (stored or {}).get("data"),
            "seed": settings.rng_seed + run.study,
            "ruleset": settings.tuning_ruleset,
            "precision": settings.precision,
            "micro_batches": settings.micro_batches,
            "eval_splits": sorted(each.strip() for each in settings.eval_splits.split(",")),
            "resources": resources,
        }
        self._wanted[run], self._stored[run] = wanted, stored
        if stored == wanted:
            return run.folder
        if stored:
            self.changes[run] = [name for name in wanted if stored.get(name) != wanted[name]]
        return earlier if (earlier := self._aside(run, wanted)).exists() else None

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
