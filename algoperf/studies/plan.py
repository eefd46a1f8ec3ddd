"""The trials that a comparison consists of, in the order in which they run."""

import dataclasses
import hashlib
import itertools
import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from absl import logging

from algoperf import engines, files, workloads
from algoperf.definitions import Definition, load_definition
from algoperf.errors import InputError, require_choice
from algoperf.harness import folders, provenance, runner, sources, tuning
from algoperf.harness.settings import RunSettings
from algoperf.rules import FRAMEWORKS, RULES
from algoperf.studies.settings import CompareSettings, pairs

REPORT = "report"
_LABELLED = re.compile(r"(\w[\w.+-]*)=(.+)")


class Algorithm(NamedTuple):
    name: str
    flags: dict[str, Any]
    """Those of `algoperf run` that choose it."""
    trials: int
    facts: dict[str, Any]


class Workload(NamedTuple):
    written: str
    definition: Definition
    facts: dict[str, Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """One algorithm's trials on one workload, in one study."""

    algorithm: Algorithm
    workload: Workload
    study: int
    folder: Path


class Trial(NamedTuple):
    run: Run
    number: int

    @property
    def folder(self) -> Path:
        return folders.trial_folder(self.run.folder, self.number)

    @property
    def output(self) -> Path:
        """What its process printed."""
        return self.run.folder / f"trial_{self.number}.out"

    def __str__(self) -> str:
        algorithm, workload = self.run.algorithm.name, self.run.workload.definition.name
        return f"{algorithm} on {workload}, study {self.run.study}, trial {self.number}"


class Plan:
    def __init__(self, settings: CompareSettings) -> None:
        self.settings, rules = settings, RULES[settings.rules]
        self.root = files.expanded(settings.experiment_dir).absolute()
        self.studies = settings.studies or rules.studies
        self.trials_a_study = settings.trials or rules.trials(settings.tuning_ruleset)
        self.framework = settings.framework or self._common_framework()
        self.workloads = [self._workload(name) for name in settings.workloads or rules.workloads]
        _require_distinct("workloads", [each.definition.name for each in self.workloads], "file")
        for workload in self.workloads:
            workloads.require_framework(workload.definition, self.framework)
        self.algorithms = [self._algorithm(text) for text in settings.algorithms]
        names = [each.name for each in self.algorithms]
        _require_distinct("algorithms", [*names, REPORT], "with NAME=ALGORITHM")
        for name in pairs(settings.search_spaces):
            require_choice("algorithm in --search_spaces", name, names)
        self.runs: list[Run] = []
        self.trials: list[Trial] = []
        for study in range(self.studies):
            self._add_study(study)

    def settings_of(self, trial: Trial, **others: Any) -> RunSettings:
        run = trial.run
        return self.settings.for_run(
            self.framework,
            run.workload.written,
            **run.algorithm.flags,
            experiment_name=f"{run.algorithm.name}/study_{run.study}",
            rng_seed=self.settings.rng_seed + run.study,
            num_tuning_trials=run.algorithm.trials,
            hparam_start_index=trial.number - 1,
            hparam_end_index=trial.number,
            resume_last_run=True,
            save_intermediate_checkpoints=False,
            **others,
        )

    def _add_study(self, study: int) -> None:
        def run(algorithm: Algorithm, workload: Workload) -> Run:
            leaf = f"{workload.definition.name}_{self.framework}"
            folder = self.root / algorithm.name / f"study_{study}" / leaf
            return Run(algorithm, workload, study, folder)

        rivals = [[run(each, workload) for each in self.algorithms] for workload in self.workloads]
        self.runs += itertools.chain(*rivals)
        for number in range(1, self.trials_a_study + 1):
            for index, runs in enumerate(rivals):
                # Side by side, and each first in turn, so that a drifting machine favours none.
                first = (study * self.trials_a_study + number - 1 + index) % len(runs)
                turn = runs[first:] + runs[:first]
                self.trials += [
                    Trial(run, number) for run in turn if number <= run.algorithm.trials
                ]

    def _workload(self, written: str) -> Workload:
        definition = load_definition(
            written, self.settings.scale, self.settings.rules, framework=self.framework
        )
        return Workload(written, definition, workload_facts(definition))

    def _common_framework(self) -> str:
        asked = [sources.frameworks_of(split_label(text)[1]) for text in self.settings.algorithms]
        definitions = (
            load_definition(each, self.settings.scale) for each in self.settings.workloads
        )
        asked += [[each.framework] for each in definitions if "framework" in each]
        common = [each for each in FRAMEWORKS if all(each in some for some in asked if some)]
        if not common:
            raise InputError(
                "Some of these are written for PyTorch and some for JAX. Seconds in two frameworks "
                "do not compare; make a comparison for each."
            )
        return next(filter(engines.is_installed, common), common[0])

    def _algorithm(self, text: str) -> Algorithm:
        label, written = split_label(text)
        name = label or sources.resolve(written, self.framework).name
        space = pairs(self.settings.search_spaces).get(name)
        flags = {"submission_path": written, "tuning_search_space": space}
        facts = algorithm_facts(self.settings.for_run(self.framework, "any", **flags))
        trials = self.trials_a_study
        if isinstance(points := facts["search space"], list) and len(points) < trials:
            logging.warning("%s has only %d points, so it gets fewer trials.", name, len(points))
            trials = len(points)
        return Algorithm(name, flags, trials, facts)


def split_label(text: str) -> tuple[str | None, str]:
    """`NAME=ALGORITHM`, or just the latter."""
    match = _LABELLED.fullmatch(text)
    return (match[1], match[2]) if match and not os.path.exists(text) else (None, text)


def algorithm_facts(settings: RunSettings) -> dict[str, Any]:
    source = runner.source_of(settings)
    facts = {"source": source.sha256, "search space": tuning.read(settings, source).space}
    return json.loads(json.dumps(facts, default=repr))


def workload_facts(definition: Definition) -> dict[str, Any]:
    facts = provenance.workload_facts(definition)
    return {
        "definition": digest({name: facts[name] for name in facts.keys() - provenance.MAY_MOVE})
    }


def digest(facts: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def _require_distinct(what: str, names: list[str], how: str) -> None:
    folded = [name.lower() for name in names]  # Some file systems ignore case.
    if twice := [name for name in names if folded.count(name.lower()) > 1]:
        raise InputError(f"The name {twice[0]} is taken twice among the {what}. Rename one {how}.")
