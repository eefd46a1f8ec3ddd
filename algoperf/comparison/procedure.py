"""A comparison from start to end: plan, check, run what is missing, and score."""

from pathlib import Path

from absl import logging

from algoperf import files
from algoperf.comparison import preparation
from algoperf.comparison.adaptive import AdaptiveProcedure
from algoperf.comparison.agenda import Agenda, under_the_rules
from algoperf.comparison.execution import Executor
from algoperf.comparison.kept_definitions import KeptDefinitions
from algoperf.comparison.plan import REPORT, Plan, Trial
from algoperf.comparison.settings import CompareSettings
from algoperf.comparison.target_search import Options
from algoperf.runlog import layout
from algoperf.scoring import manifest, scorer
from algoperf.scoring.scorer import Scoring
from algoperf.scoring.settings import ScoreSettings
from algoperf.scoring.tuned import records


class Comparison:
    def __init__(
        self,
        settings: CompareSettings,
        plan: Plan | None = None,
        calibration: Options | None = None,
    ) -> None:
        """The rung of a trend has its own `plan` and `calibration`."""
        root = files.expanded(settings.experiment_dir).absolute()
        self.settings, self.plan = settings, plan or Plan(settings, KeptDefinitions(root))
        self._calibration = calibration or Options()
        self.near_rates: dict[tuple[str, str], float | None] = {}
        self.failed: list[Trial] = []
        self.target_problems: dict[str, str] = {}

    def run(self) -> None:
        with Executor(self.plan) as executor:
            if self.settings.is_adaptive:
                self._run_adaptively(executor)
            else:
                self._run_under_the_rules(executor)
        if self.failed:
            logging.warning(
                "%d trials failed. The same command tries them again.", len(self.failed)
            )

    def score(self) -> tuple[Scoring, Path]:
        settings = ScoreSettings(output_dir=str(self.plan.root / REPORT))
        scoring = scorer.score_logs(self.plan.root, settings)
        return scoring, scorer.write_files(scoring, settings)

    def _run_adaptively(self, executor: Executor) -> None:
        replay = executor.replay()
        replay.near_rates = self.near_rates
        procedure = AdaptiveProcedure(replay, self._calibration)
        agenda = executor.settled(procedure.agenda)
        preparation.check(executor, agenda, replay.spaces)
        preparation.announce(executor, agenda)
        if self.settings.dry_run:
            return
        self._write_manifest(agenda, is_finished=False)
        agenda = executor.complete(procedure.agenda)
        for algorithm in self.plan.algorithms:
            records.write(self.plan.root / algorithm.name, procedure.records(algorithm))
        self._write_manifest(agenda, is_finished=True, calibrations=procedure.calibrations)
        self.failed, self.target_problems = procedure.faults(), procedure.target_problems

    def _run_under_the_rules(self, executor: Executor) -> None:
        agenda = executor.settled(lambda: under_the_rules(self.plan))
        preparation.check(executor, agenda, {})
        preparation.announce(executor, agenda)
        if self.settings.dry_run:
            return
        self._write_manifest(agenda, is_finished=False)
        executor.cache.tidy(trial.run for trial in agenda.trials)
        executor.complete(lambda: agenda)
        self._write_manifest(agenda, is_finished=True)
        self.failed = list(filter(executor.cache.has_failed, agenda.trials))

    def _write_manifest(
        self, agenda: Agenda, is_finished: bool, calibrations: dict[str, str] | None = None
    ) -> None:
        plan, settings = self.plan, self.settings
        present = {place.folder for place in layout.find_trials(plan.root, plan.root / REPORT)[0]}
        unplanned = present - {trial.folder for trial in agenda.trials}
        content = manifest.Manifest(
            tuning_ruleset=settings.ruleset,
            algorithms=[algorithm.name for algorithm in plan.algorithms],
            cost=settings.verdict_cost,
            margin=settings.margin,
            command=settings.as_command(),
            trials=plan.trials,
            studies=plan.studies,
            is_finished=is_finished,
            left_out=sorted(str(folder.relative_to(plan.root)) for folder in unplanned),
            calibrations=calibrations or {},
        )
        if plan.kept:
            plan.kept.write()
        manifest.write(plan.root, content)
