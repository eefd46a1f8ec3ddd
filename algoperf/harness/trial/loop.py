"""The trial loop. It serves every framework, workload, scale and tuning ruleset.

A trial alternates between stretches of training and pauses. The submission is charged only for
what happens inside `_on_the_clock`: its steps, and its `prepare_for_eval`.
"""

import contextlib
import gc
import math
import time
import types
from collections.abc import Iterator, Mapping
from typing import Any

from algoperf import spec
from algoperf.harness.planning import TrialPlan
from algoperf.harness.trial import seeds
from algoperf.harness.trial.budget import Moment
from algoperf.harness.trial.clock import Clock
from algoperf.harness.trial.evaluation import Evaluator
from algoperf.harness.trial.interrupts import Interrupted
from algoperf.harness.trial.progress import Progress, Status
from algoperf.harness.trial.recompiling import Recompiling
from algoperf.harness.trial.recorder import Recorder
from algoperf.harness.trial.setup import Setup
from algoperf.harness.trial.training import Training
from algoperf.profiler import PassThroughProfiler, Profiler
from algoperf.runlog.records import Outcome
from algoperf.scoring.trials import validation_value

# Between distant evals, the clock still stops this often, to write logs and notice divergence.
_LONGEST_STRETCH_SEC = 60.0
# With fewer unfrozen objects than this, we skip `gc.get_freeze_count`, which is slow.
_FEWER_THAN_A_FRAMEWORK = 60_000


class Trial:
    def __init__(self, setup: Setup, plan: TrialPlan, recorder: Recorder) -> None:
        self.progress = Progress()
        self.profiler = Profiler() if setup.recording.profiles else PassThroughProfiler()
        self._setup, self._plan, self._recorder = setup, plan, recorder
        self._engine, self._budget = setup.engine, setup.budget
        self._began = self._last_save = setup.now()

    def run(self) -> None:
        """Runs until `progress.outcome` is set. Raises `Interrupted` after a stop signal."""
        self._initialise()
        with (
            self._recorder.open_logs(self.progress),
            contextlib.closing(self._training.queue),
            _frozen_heap(),
            self._setup.watcher.watching(self._status),
        ):
            try:
                while self.progress.outcome is None:
                    self._train()
                    self._pause()
            finally:
                self._setup.interrupts.set_alarm(0)

    def _initialise(self) -> None:
        """Builds the model and the optimizer state, and resumes. None of this is timed."""
        setup, plan = self._setup, self._plan
        self._training = training = Training(setup, plan, self._recorder.log, self.profiler)
        self.progress = progress = self._recorder.restore(training) or self.progress
        if progress.outcome in (Outcome.MAX_STEPS, Outcome.MAX_TIME):
            progress.outcome = None  # The limit may have been raised.
        self._began -= progress.total_duration
        training.eval_results += [(row["global_step"], dict(row)) for row in progress.eval_rows]
        training.warm_up(progress.global_step)
        seed = seeds.derive(plan.seed, "eval_train")
        self._evaluator = Evaluator(self._engine, training.workload, setup.data, setup.evals, seed)
        self._recompiling = Recompiling(progress)
        tolerance, elapsed = self._budget.tolerance, progress.submission_time
        self._clock = Clock(self._engine, setup.interrupts, setup.now, tolerance, elapsed)

    # Training, on the clock.

    def _train(self) -> None:
        progress, clock, passes = self.progress, self._clock, self._training.passes
        step, seconds = progress.global_step, progress.submission_time
        with self._on_the_clock():
            passes.take()  # Passes made to initialise, or to prepare an eval, are not counted.
            while not self._must_pause():
                self._step()
                clock.tick()
        progress.model_examples += passes.take()
        self._recompiling.trained(progress.global_step - step, clock.elapsed - seconds)

    @contextlib.contextmanager
    def _on_the_clock(self) -> Iterator[None]:
        setup, clock, progress = self._setup, self._clock, self.progress
        timeout = setup.definition.get("timeout_sec", 0)
        setup.interrupts.set_alarm(timeout)
        self._stretch_end = clock.elapsed + min(_LONGEST_STRETCH_SEC, timeout / 2 or math.inf)
        self._pause_step = progress.global_step + 1 if self._recompiling.is_cold else -1
        self._last_eval = Moment(progress.last_eval_step, progress.last_eval_seconds)
        deadline = self._budget.next_deadline(self._last_eval)
        clock.start(min(deadline, setup.limits.seconds or math.inf))
        self._wall_origin = time.time() - clock.elapsed
        yield
        clock.stop()
        progress.submission_time = clock.elapsed

    def _step(self) -> None:
        progress, training, now = self.progress, self._training, self._setup.now
        step = progress.global_step
        data_key, update_key = training.keys.for_step(step)
        try:
            began = now()
            batch = training.select_batch(step, data_key)
            progress.data_selection_time += now() - began
            training.update(step, update_key, batch, self._train_state)
        except spec.TrainingCompleteError:
            progress.training_complete = True
        progress.global_step = step + 1

    def _must_pause(self) -> bool:
        return bool(
            self._eval_is_due()
            or self._ending()
            or self._clock.stop_signal
            or self._clock.elapsed >= self._stretch_end
            or self.progress.global_step == self._pause_step
        )

    def _eval_is_due(self) -> bool:
        step, last = self.progress.global_step, self._last_eval
        return step > last.step and (
            step == 1 or self._budget.period_has_passed(step, self._clock.elapsed, last)
        )

    def _ending(self) -> Outcome | None:
        limits = self._setup.limits
        if self._budget_used() >= 1:
            return Outcome.BUDGET
        if self.progress.training_complete:
            return Outcome.COMPLETE
        if limits.steps and self.progress.global_step >= limits.steps:
            return Outcome.MAX_STEPS
        if limits.seconds and self._clock.elapsed >= limits.seconds:
            return Outcome.MAX_TIME
        return None

    def _budget_used(self) -> float:
        return self._budget.share_used(self.progress.global_step, self._clock.elapsed)

    # The pause between two stretches, with the clock stopped.

    def _pause(self) -> None:
        progress, signal = self.progress, self._clock.stop_signal
        is_last_step = self._ending() and progress.global_step > progress.last_eval_step
        is_due = self._eval_is_due() or is_last_step
        row = None
        # After a signal there may be no time for an eval. It will still be due on resume.
        if not signal:
            if self._engine.maximum([not self._engine.is_finite(self._training.params)])[0]:
                progress.outcome = Outcome.DIVERGED
            else:
                row = self._evaluate() if is_due else None
                progress.outcome = Outcome.TARGET if self._has_reached_targets() else self._ending()
        self._record(row, saves=bool(progress.outcome or ((is_due or signal) and self._may_save())))
        self._setup.watcher.paused(self._status())
        if signal:
            raise Interrupted(signal)

    def _evaluate(self) -> dict[str, float] | None:
        """Returns the eval's row. An eval that falls beyond the budget does not take place."""
        progress, training, evals = self.progress, self._training, self._setup.evals
        prepares = training.submission.prepare_for_eval and not evals.are_skipped
        if prepares and self._budget_used() <= 1:
            key = training.keys.single(f"eval {progress.global_step}")
            before = progress.submission_time
            with self._on_the_clock():
                training.prepare_for_eval(progress.global_step, key)
            self._recompiling.prepared_for_eval(progress.submission_time - before)
        progress.last_eval_step = progress.global_step
        progress.last_eval_seconds = progress.submission_time
        if evals.are_skipped or self._budget_used() > 1:
            return None
        began = self._setup.now()
        with self.profiler.profile("eval"), training.passes.evaluating():
            metrics = self._evaluator.evaluate(training.params, training.model_state)
        progress.eval_time += self._agreed_time_since(began)
        progress.validation_goal_reached |= training.workload.has_reached_validation_target(metrics)
        if "test" in evals.splits:
            progress.test_goal_reached |= training.workload.has_reached_test_target(metrics)
        row = self._eval_row(metrics)
        progress.eval_rows.append(row)
        training.eval_results.append((progress.global_step, dict(row)))
        return row

    def _has_reached_targets(self) -> bool:
        progress, waits = self.progress, self._setup.limits.waits_for_test_target
        return progress.validation_goal_reached and (progress.test_goal_reached or not waits)

    def _may_save(self) -> bool:
        period = self._setup.recording.checkpoint_period_sec
        return not period or self._agreed_time_since(self._last_save) >= period

    def _record(self, eval_row: dict[str, float] | None, saves: bool) -> None:
        progress, began = self.progress, self._setup.now()
        with self.profiler.profile("logs and checkpoints"):
            # The logs go first, because a checkpoint relies on the rows before it being on disk.
            self._recorder.write_logs(self._training, progress, eval_row)
            if saves:
                progress.total_duration, self._last_save = began - self._began, began
                self._recorder.save_checkpoint(self._training, progress)
        progress.logging_time += self._agreed_time_since(began)

    def _agreed_time_since(self, began: float) -> float:
        return self._engine.maximum([self._setup.now() - began])[0]

    # What the logs, the submission and the display are told.

    def _eval_row(self, metrics: dict[str, float]) -> dict[str, float]:
        progress = self.progress
        (progress.data_selection_time,) = self._engine.maximum([progress.data_selection_time])
        row = {
            "global_step": progress.global_step,
            "examples": self._training.queue.position * self._setup.batch_size,
            "score": progress.submission_time,
            "accumulated_submission_time": progress.submission_time,
            "accumulated_data_selection_time": progress.data_selection_time,
            "accumulated_eval_time": progress.eval_time,
            "accumulated_logging_time": progress.logging_time,
            "total_duration": self._agreed_time_since(self._began),
            "preemption_count": self._plan.start,
            **metrics,
        }
        if progress.resume_time:
            row["accumulated_resume_time"] = progress.resume_time
        if self._setup.counts_passes:
            # A submission that calls the model itself is charged for the batches that it drew.
            row["model_examples"] = progress.model_examples or row["examples"]
        return row

    def _train_state(self) -> Mapping[str, Any]:
        progress, seconds = self.progress, self._clock.elapsed
        # The two timestamps are Unix times, spaced as on the submission's clock.
        last_eval_time = self._wall_origin + progress.last_eval_seconds
        return types.MappingProxyType(
            {
                "validation_goal_reached": progress.validation_goal_reached,
                "test_goal_reached": progress.test_goal_reached,
                "is_time_remaining": self._budget_used() < 1,
                "training_complete": progress.training_complete,
                "last_eval_time": last_eval_time if progress.last_eval_step else 0.0,
                "last_step_end_time": self._wall_origin + seconds,
                "accumulated_submission_time": seconds,
                "accumulated_eval_time": progress.eval_time,
                "accumulated_logging_time": progress.logging_time,
            }
        )

    def _status(self) -> Status:
        definition, rows = self._setup.definition, self.progress.eval_rows
        return Status(
            self._plan.number,
            self.progress.global_step,
            self._clock.elapsed,
            self._budget_used(),
            definition.target_metric_name,
            validation_value(rows[-1], definition) if rows else None,
            definition.validation_target_value,
        )


@contextlib.contextmanager
def _frozen_heap() -> Iterator[None]:
    """Freezes the heap, since a full collection of the framework's objects takes about 0.1 s."""
    unfrozen = len(gc.get_objects())
    if unfrozen < _FEWER_THAN_A_FRAMEWORK or gc.get_freeze_count() > unfrozen:
        yield  # The pool has frozen the heap. Unfreezing it would make this fork copy its pages.
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
