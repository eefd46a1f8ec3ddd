"""The default procedure below full scale: find a target if need be, tune, and confirm."""

import contextlib
import math

from absl import logging

from algoperf.comparison import confirmation, target_search
from algoperf.comparison.agenda import Agenda
from algoperf.comparison.confirmation import Tuned
from algoperf.comparison.plan import Algorithm, Trial, Workload
from algoperf.comparison.replay import Pending, Replay
from algoperf.errors import InputError
from algoperf.scoring.tuned.records import Status, TuningRecord, TuningTrial
from algoperf.tuning import search
from algoperf.tuning.ranking import Observation
from algoperf.tuning.search_space import Point


class AdaptiveProcedure:
    def __init__(self, replay: Replay, calibration: target_search.Options) -> None:
        self._replay, self._plan, self._calibration = replay, replay.plan, calibration
        self._tuned: dict[tuple[str, str], Tuned] = {}
        self._confirming: list[Trial] = []
        self.calibrations: dict[str, str] = {}
        self.target_problems: dict[str, str] = {}

    def agenda(self) -> Agenda:
        plan, replay = self._plan, self._replay
        replay.restart()
        ready = []
        for stated in plan.workloads:
            later = sum(algorithm.trials + plan.studies for algorithm in plan.algorithms)
            replay.agenda.undecided[stated.name] += later
            with contextlib.suppress(Pending):
                workload = self._with_target(stated)
                have_ended = [self._tune(algorithm, workload) for algorithm in plan.algorithms]
                if all(have_ended):
                    ready.append(workload)
        # The searches advance together, so that none is left to run alone at the end.
        replay.agenda.trials.sort(key=lambda trial: (len(trial.run.stage), trial.run.stage))
        self._confirming = confirmation.ask_for_runs(replay, ready, self._tuned)
        if all(map(replay.cache.is_done, replay.agenda.trials)):
            replay.agenda.undecided.clear()
        return replay.agenda

    def faults(self) -> list[Trial]:
        replay = self._replay
        tuning = [
            fault
            for tuned in self._tuned.values()
            for fault in replay.faults(tuned.trials, tuned.tuning)
        ]
        return [*tuning, *filter(replay.cache.has_failed, self._confirming)]

    def records(self, algorithm: Algorithm) -> dict[str, TuningRecord]:
        names = (workload.name for workload in self._plan.workloads)
        return {name: self._record(self._tuned[algorithm.name, name]) for name in names}

    def _with_target(self, workload: Workload) -> Workload:
        if workload.definition.validation_target_value is not None:
            return workload
        attempts = target_search.calibrate(self._replay, workload, self._calibration)
        if not (found := target_search.last_with_target(attempts)):
            raise InputError(
                f"{workload.name} has no target, and none can be found. {attempts[-1].problem} "
                "See that the model can learn within step_hint, and that higher_is_better is right."
            )
        if workload.name not in self.calibrations:
            sentence = target_search.describe(workload, self._plan.algorithms[0].name, attempts)
            self.calibrations[workload.name] = sentence
            logging.info("%s", sentence)
            if found.problem:
                self.target_problems[workload.name] = found.problem
        return self._plan.changed(workload, **found.fields)

    def _tune(self, algorithm: Algorithm, workload: Workload) -> bool:
        """Advances the search as far as the results allow, and returns whether it has ended."""
        replay, asked = self._replay, list[Trial]()

        def observe(number: int, point: Point, step_limit: int | None) -> Observation:
            stage, seed = f"tuning/point_{number}", replay.seed("tuning")
            asked.append(replay.ask_for(algorithm, workload, stage, seed, point, step_limit))
            return replay.observe(asked[-1])

        space, seed = replay.space(algorithm, workload), replay.seed("points")
        try:
            tuning = search.tune(space, workload.target, algorithm.trials, seed, observe)
        except Pending:
            return False
        replay.agenda.undecided[workload.name] -= algorithm.trials - len(asked)
        self._tuned[algorithm.name, workload.name] = Tuned(workload, tuning, asked)
        return True

    def _record(self, tuned: Tuned) -> TuningRecord:
        replay, tuning, target = self._replay, tuned.tuning, tuned.workload.target
        chosen = next((seen for seen in tuning.trials if seen.point == tuning.chosen), None)
        horizon = chosen.cost(target) if chosen else math.inf

        def describe(trial: Trial, seen: Observation) -> TuningTrial:
            result, cost = replay.cache.result(trial), seen.cost(target)
            return TuningTrial(
                hyperparameters=seen.point,
                outcome=result.outcome if result else "failed",
                examples_to_target=cost if math.isfinite(cost) else None,
                value=seen.best_within(horizon, target),
                budgets=replay.budgets(trial),
            )

        status = Status.FAILED if replay.faults(tuned.trials, tuning) else tuning.status
        trials = list(map(describe, tuned.trials, tuning.trials))
        return TuningRecord(status, tuning.chosen, tuning.resolution, tuning.error, trials)
