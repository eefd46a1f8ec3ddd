"""The algorithms and workloads of a comparison, and the settings of each trial."""

import dataclasses
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from absl import logging

from algoperf import engines, files, workloads
from algoperf.comparison.kept_definitions import NOT_BY_DEFAULT, KeptDefinitions
from algoperf.comparison.settings import CompareSettings, pairs
from algoperf.definitions import Definition, load_definition
from algoperf.errors import InputError, require_choice
from algoperf.harness import provenance, resolution
from algoperf.harness.settings import RunSettings
from algoperf.harness.trial.budget import require_target
from algoperf.loader import sources
from algoperf.rules import FRAMEWORKS, RULES
from algoperf.runlog import folders
from algoperf.scoring.trials import Target, target_of
from algoperf.tuning import hyperparameters, search_space
from algoperf.tuning.search_space import Point

REPORT = "report"
POINTS = ("search space", "hyperparameters")
"""The facts that decide which points a run tries."""
_LABELLED = re.compile(r"(\w[\w.+-]*)=(.+)")
_POINT = re.compile(r"\s*(\{|\w+\s*=)|.*\.json$", re.IGNORECASE)
_ADAPTIVE_STUDIES, _ADAPTIVE_TRIALS = 8, 10
# A trial interrupted sooner than this starts over, which is cheaper than saving at each eval.
_CHECKPOINT_PERIOD_SEC = 60


class Algorithm(NamedTuple):
    name: str
    flags: dict[str, Any]
    """The flags of `algoperf run` that choose this algorithm."""
    trials: int
    facts: dict[str, Any]
    folder: Path
    """The folder of the algorithm's source files."""


class Workload(NamedTuple):
    written: str
    config: tuple[str, ...]
    definition: Definition

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def target(self) -> Target:
        return target_of(self.definition)


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """One algorithm's trials on one workload, from one seed."""

    algorithm: Algorithm
    workload: Workload
    stage: str
    """The subfolder of the algorithm's results that holds this run, such as `study_0`."""
    seed: int
    folder: Path
    point: Point | None = None
    """The point of a run with one trial. Without it, the points are drawn as the rules say."""
    step_limit: int | None = None

    @property
    def trials(self) -> "list[Trial]":
        count = self.algorithm.trials if self.point is None else 1
        return [Trial(self, number) for number in range(1, count + 1)]

    @property
    def is_timed(self) -> bool:
        """Whether the run's time counts in the report."""
        return self.stage.startswith("study_")

    @property
    def facts(self) -> dict[str, Any]:
        facts = self.algorithm.facts | provenance.workload_facts(self.workload.definition)
        if self.point is not None:
            facts |= {"search space": None, "hyperparameters": self.point}
        return facts | {"run_seed": self.seed}


class Trial(NamedTuple):
    run: Run
    number: int

    @property
    def folder(self) -> Path:
        return folders.trial_folder(self.run.folder, self.number)

    @property
    def output(self) -> Path:
        """The file that holds what the trial's process printed."""
        return self.run.folder / f"trial_{self.number}.out"

    def __str__(self) -> str:
        run = self.run
        stage = run.stage.replace("_", " ").replace("/", ", ")
        number = f", trial {self.number}" if run.point is None else ""
        return f"{run.algorithm.name} on {run.workload.name}, {stage}{number}"


class Plan:
    def __init__(self, settings: CompareSettings, kept: KeptDefinitions | None = None) -> None:
        """Without `kept`, the definitions are today's, whatever the folder holds."""
        self.settings, rules = settings, RULES[settings.rules]
        self.root = files.expanded(settings.experiment_dir).absolute()
        self.kept = kept
        adaptive = settings.is_adaptive
        self.studies = settings.studies or (_ADAPTIVE_STUDIES if adaptive else rules.studies)
        self.trials = settings.trials or (
            _ADAPTIVE_TRIALS if adaptive else rules.trials(settings.ruleset)
        )
        self.framework = settings.framework or self._common_framework()
        self._variants: dict[tuple[str, tuple[str, ...]], Workload] = {}
        chosen = settings.workloads or self._default_workloads()
        if kept:
            for written in chosen:
                kept.choose(self._todays(written, settings.config), self.framework)
        self.workloads = [self.workload(written) for written in chosen]
        _require_distinct("workloads", [workload.name for workload in self.workloads], "file")
        for workload in self.workloads:
            workloads.require_framework(workload.definition, self.framework)
            if not adaptive:
                require_target(workload.definition)
        labelled = map(split_label, settings.algorithms)
        named = [
            (name or sources.resolve(text, self.framework).name, text) for name, text in labelled
        ]
        names = [name for name, _ in named]
        _require_distinct("algorithms", [*names, REPORT], "with NAME=ALGORITHM")
        for name in pairs(settings.search_spaces):
            require_choice("algorithm in --search_spaces", name, names)
        fixed = _fixed_points(settings, names)
        self.algorithms = [self._algorithm(name, text, fixed[name]) for name, text in named]
        self._runs: dict[tuple[str, ...], Run] = {}

    def workload(self, written: str, **changes: Any) -> Workload:
        config = (*self.settings.config, *(f"{name}={value}" for name, value in changes.items()))
        if (written, config) not in self._variants:
            today = self._todays(written, config)
            definition = self.kept.in_place_of(today) if self.kept else today
            self._variants[written, config] = Workload(written, config, definition)
        return self._variants[written, config]

    def changed(self, workload: Workload, **changes: Any) -> Workload:
        """The workload with further overrides, on top of those that it has."""
        earlier = pairs(workload.config[len(self.settings.config) :])
        return self.workload(workload.written, **earlier | changes)

    def run(
        self,
        algorithm: Algorithm,
        workload: Workload,
        stage: str,
        seed: int,
        point: Point | None = None,
        step_limit: int | None = None,
    ) -> Run:
        """Returns the same object for the same folder, however often it is asked for."""
        if (key := (algorithm.name, workload.name, stage)) not in self._runs:
            folder = self.root / algorithm.name / stage / f"{workload.name}_{self.framework}"
            self._runs[key] = Run(algorithm, workload, stage, seed, folder, point, step_limit)
        return self._runs[key]

    def in_turn(self, turn: int) -> list[Algorithm]:
        """The algorithms take turns to go first, so that a drifting machine favours none."""
        first = turn % len(self.algorithms)
        return self.algorithms[first:] + self.algorithms[:first]

    def settings_of(self, trial: Trial, **others: Any) -> RunSettings:
        run = trial.run
        flags = run.algorithm.flags | others
        if run.point is not None:
            flags |= {
                "tuning_search_space": hyperparameters.NO_SEARCH_SPACE,
                "hparams": run.point,
                "max_global_steps": run.step_limit,
                "count_passes": True,
                "stop_at_validation_target": True,
                "checkpoint_period_sec": _CHECKPOINT_PERIOD_SEC,
            }
        return self.settings.for_run(
            self.framework,
            run.workload.written,
            config=run.workload.config,
            experiment_name=f"{run.algorithm.name}/{run.stage}",
            rng_seed=run.seed,
            num_tuning_trials=len(run.trials),
            hparam_start_index=trial.number - 1,
            hparam_end_index=trial.number,
            resume_last_run=True,
            save_intermediate_checkpoints=False,
            **flags,
        )

    def _default_workloads(self) -> list[str]:
        omitted = self.kept.not_by_default if self.kept else NOT_BY_DEFAULT
        scored, is_full = RULES[self.settings.rules].workloads, self.settings.scale == "full"
        return [name for name in scored if is_full or name not in omitted]

    def _todays(self, written: str, config: Sequence[str]) -> Definition:
        settings = self.settings.for_run(self.framework, written, config=config)
        return resolution.definition_of(settings)

    def _common_framework(self) -> str:
        asked = [sources.frameworks_of(split_label(text)[1]) for text in self.settings.algorithms]
        definitions = (
            load_definition(name, self.settings.scale) for name in self.settings.workloads
        )
        asked += [[definition.framework] for definition in definitions if "framework" in definition]
        common = [name for name in FRAMEWORKS if all(name in some for some in asked if some)]
        if not common:
            raise InputError(
                "Some of these are written for PyTorch and some for JAX. Seconds in two frameworks "
                "do not compare; make a comparison for each."
            )
        return next(filter(engines.is_installed, common), common[0])

    def _algorithm(self, name: str, written: str, fixed: Point) -> Algorithm:
        space = pairs(self.settings.search_spaces).get(name)
        flags = {"submission_path": written, "tuning_search_space": space, "hparams": fixed or None}
        unread = self.settings.is_adaptive and not space
        changed = {"tuning_search_space": hyperparameters.NO_SEARCH_SPACE} if unread else {}
        settings = self.settings.for_run(self.framework, "any", **flags | changed)
        facts = algorithm_facts(settings)
        trials, points = self.trials, facts["search space"]
        if isinstance(points, list) and len(points) < trials:
            logging.warning("%s has only %d points, so it gets fewer trials.", name, len(points))
            trials = len(points)
        elif isinstance(points, list) and len(points) > trials and self.settings.is_adaptive:
            logging.warning("%s has %d points; --trials leaves it %d.", name, len(points), trials)
        return Algorithm(name, flags, trials, facts, resolution.source_of(settings).code.folder)


def _fixed_points(settings: CompareSettings, names: list[str]) -> dict[str, Point]:
    """The values that --hparams fixes for each algorithm. Its own override the shared ones."""
    shared: Point = {}
    own: dict[str, Point] = {name: {} for name in names}
    for text in settings.hparams:
        name, _, rest = text.partition("=")
        if _POINT.match(rest):
            require_choice("algorithm in --hparams", name, names)
            own[name] |= search_space.read_point(rest)
        else:
            shared |= search_space.read_point(text)
    return {name: shared | point for name, point in own.items()}


def split_label(text: str) -> tuple[str | None, str]:
    """Splits `NAME=ALGORITHM`, in which the name is optional."""
    match = _LABELLED.fullmatch(text)
    return (match[1], match[2]) if match and not os.path.exists(text) else (None, text)


def algorithm_facts(settings: RunSettings) -> dict[str, Any]:
    source = resolution.source_of(settings)
    given = hyperparameters.read(resolution.tuning_of(settings), source)
    facts = provenance.describe_source(source) | {"search space": given.space}
    if given.fixed is not None:
        facts["hyperparameters"] = given.fixed
    return json.loads(json.dumps(facts, default=repr))


def _require_distinct(what: str, names: list[str], how: str) -> None:
    folded = [name.lower() for name in names]  # Some file systems ignore case.
    if twice := [name for name in names if folded.count(name.lower()) > 1]:
        raise InputError(f"The name {twice[0]} is taken twice among the {what}. Rename one {how}.")
