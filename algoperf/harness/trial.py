"""The trial loop. It serves every framework, workload, scale and tuning ruleset."""

import collections
import contextlib
import dataclasses
import gc
import math
import time
import types
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from typing import Any

from algoperf import spec
from algoperf.algorithms.delivery import Delivery
from algoperf.checkpoint import codecs
from algoperf.checkpoint.checkpoints import Checkpoints
from algoperf.checkpoint.snapshot import Snapshotter
from algoperf.data import stream
from algoperf.definitions import Definition
from algoperf.engines.base import Engine
from algoperf.errors import InexactResumeError
from algoperf.harness import seeds
from algoperf.harness.budget import Budget, Moment, usual_batch_size
from algoperf.harness.clock import Clock
from algoperf.harness.compiles import Compiles
from algoperf.harness.evaluation import Evaluator
from algoperf.harness.interrupts import Interrupted, Interrupts
from algoperf.harness.passes import PassCounter
from algoperf.harness.planning import TrialPlan
from algoperf.harness.progress import Progress, Status, Watcher
from algoperf.harness.recompiling import Recompiling
from algoperf.harness.settings import RunSettings
from algoperf.loader.sources import SubmissionSource
from algoperf.profiler import PassThroughProfiler, Profiler
from algoperf.runlog.measurements import TrialLog
from algoperf.runlog.records import Outcome
from algoperf.scoring.trials import validation_value
from algoperf.workloads import build_workload
from algoperf.workloads.base import WorkloadData

# Between distant evals, the clock still stops this often, to write logs and notice divergence.
_LONGEST_STRETCH_SEC = 60.0


@dataclasses.dataclass(frozen=True)
class Setup:
    """What the trials of a run share."""

    settings: RunSettings
    definition: Definition
    engine: Engine
    data: WorkloadData
    submission_file: SubmissionSource
    budget: Budget
    batch_size: int
    eval_batch_size: int
    compiles: Compiles
    interrupts: Interrupts
    watcher: Watcher
    now: Callable[[], float]


class Trial:
    """`initialise`, then `train`. Only what lies between `start` and `stop` of the clock counts."""

    def __init__(
        self, setup: Setup, plan: TrialPlan, delivery: Delivery, note_code: Callable[[], None]
    ) -> None:
        """`note_code` is called once the submission may have loaded more of it."""
        self._delivery, self._note_code = delivery, note_code
        self.progress = Progress()
        self.profiler = Profiler() if setup.settings.profile else PassThroughProfiler()
        self.log = TrialLog(plan.folder) if setup.engine.is_main else None
        self._setup = setup
        self._plan = plan
        self._engine = setup.engine
        self._budget = setup.budget
        self._timeout = setup.definition.get("timeout_sec", 0)
        self._began = setup.now()
        self._keys = seeds.Keys(setup.engine, plan.seed)
        self._passes = PassCounter(setup.engine, setup.batch_size)
        self._last_save = self._began

    def initialise(self) -> None:
        """Builds input, model and optimizer state, and continues from a checkpoint if any."""
        setup, plan, engine = self._setup, self._plan, self._engine
        engine.seed(seeds.derive(plan.seed, "global"))
        self._submission = setup.submission_file.load()
        if wrapped := self._submission.wrapped:
            wrapped.delivery, wrapped.is_resumed = self._delivery, bool(plan.continues)
            wrapped.batch_ratio = Fraction(setup.batch_size, usual_batch_size(setup.definition))
        if setup.settings.profile:
            self._submission.profile_with(self.profiler)
        self._workload = workload = build_workload(setup.definition, setup.settings.framework)
        workload.metrics_logger = self.log
        workload.train_in(engine)
        if setup.settings.count_passes:
            self._passes.watch(workload)
        self._hyperparameters = _as_named_tuple(plan.hyperparameters)
        self._queue = self._input_queue()
        self._evaluator = Evaluator(
            engine,
            workload,
            setup.data,
            [split for split in setup.settings.splits if split in setup.data.examples],
            setup.eval_batch_size,
            setup.settings.pytorch_eval_num_workers,
            seeds.derive(plan.seed, "eval_train"),
        )
        self._params, self._model_state = workload.init_model_fn(self._keys.single("model"))
        if setup.compiles.model:
            engine.compile(self._params)
        if setup.compiles.loss:
            workload.loss_fn = engine.compiled(workload.loss_fn)  # type: ignore[method-assign]
        self._optimizer_state = self._submission.init_optimizer_state(
            workload,
            self._params,
            self._model_state,
            self._hyperparameters,
            self._keys.single("optimizer"),
        )
        engine.seed_dropout(seeds.derive(plan.seed, f"dropout {engine.rank}"))
        self._follow_code()
        self._checkpoints = self._resume()
        self._rehearse_a_batch()
        self._eval_results = [(row["global_step"], dict(row)) for row in self.progress.eval_rows]
        self._constants = {
            "workload": workload,
            "current_params_types": workload.model_params_types,
            "hyperparameters": self._hyperparameters,
            "loss_type": workload.loss_type,
            "eval_results": self._eval_results,
        }
        self._keys.for_step(self.progress.global_step)  # The first block compiles, in JAX.

    def _follow_code(self) -> None:
        self._setup.submission_file.code.follow(self._optimizer_state)
        self._note_code()

    def _input_queue(self) -> stream.InputQueue[Any]:
        setup, workload, engine = self._setup, self._workload, self._engine
        shard = stream.Shard(engine.rank, engine.world_size, engine.local_device_count)
        seed = seeds.derive(self._plan.seed, "data")
        batches = setup.data.train_batches(setup.batch_size, seed, shard)
        self._replayed = batches if isinstance(batches, stream.Replayed) else None

        def load(position: int) -> stream.Batch:
            return engine.stage(workload.lay_out(batches(position)))

        workers = setup.definition.data.workers
        # Ranks would make their bursts at different steps, and each wait for all the others'.
        bursts = setup.data.is_pure and engine.can_place_ahead and engine.world_size == 1
        return stream.InputQueue(load, engine.place, workers, bursts)

    def _rehearse_a_batch(self) -> None:
        """Off the clock: what the first one compiles or plans is not the submission's doing."""
        # A user's data set may draw from the global generators, which a resume has just restored.
        before = self._engine.random_state()
        self._queue.rehearse()
        self._engine.set_random_state(before)

    def _state(self) -> dict[str, Any]:
        read = {"read": self._replayed.checksum(self._queue.position)} if self._replayed else {}
        return read | {
            "params": self._engine.unwrap(self._params),
            "wrapper": self._engine.wrapper_state(self._params),
            "model_state": self._model_state,
            "optimizer_state": self._optimizer_state,
            "random_state": self._engine.random_state(),
            "position": self._queue.position,
            "rank": self._engine.rank,
        }

    def _resume(self) -> Checkpoints | None:
        """Returns where to save checkpoints, unless there are to be none."""
        saves = self._setup.settings.save_checkpoints
        checkpoints = None
        if saves or self._plan.start:
            ours = (spec.Workload, stream.InputQueue, TrialLog)
            stateless = (*ours, *self._engine.stateless_types)
            initial = self._state()
            wrapper = None if initial["params"] is self._params else self._params
            namespaces = self._setup.submission_file.code.namespaces
            snapshotter = Snapshotter(
                initial, codecs.of_engine(self._engine.backend), stateless, namespaces
            )
            checkpoints = Checkpoints(self._plan.folder, self._engine, snapshotter)
            if self._plan.start and (saved := checkpoints.restore(initial, wrapper)):
                self._continue_from(*saved)
        return checkpoints if saves else None

    def _continue_from(self, progress: dict[str, Any], state: dict[str, Any]) -> None:
        wrapped = self._submission.wrapped
        if wrapped and self._plan.earlier_versions and not wrapped.fits(state["optimizer_state"]):
            raise InexactResumeError(
                f"{self._plan.folder} cannot go on: the optimizer's state has another structure "
                "than in its checkpoint. To start again, use --overwrite."
            )
        if self._replayed:
            is_alike = self._replayed.checksum(state["position"]) == state["read"]
            if not all(self._engine.gather(is_alike)):
                raise InexactResumeError(
                    f"{self._plan.folder} cannot go on exactly: the training stream now gives "
                    "other examples than it did. Give its own generators a seed. To start again, "
                    "use --overwrite."
                )
        self.progress = Progress(**progress)
        if self.progress.outcome in (Outcome.MAX_STEPS, Outcome.MAX_TIME):
            self.progress.outcome = None  # The limit may have been raised.
        self._began -= self.progress.total_duration
        engine, params = self._engine, state["params"]
        if params is engine.unwrap(self._params):
            params = self._params
            engine.set_wrapper_state(params, state["wrapper"])
        self._adopt((state["optimizer_state"], params, state["model_state"]))
        engine.set_random_state(state["random_state"])
        if state["rank"] != engine.rank:  # A rank that has joined must not copy another's masks.
            purpose = f"dropout {engine.rank} from {self.progress.global_step}"
            engine.seed_dropout(seeds.derive(self._plan.seed, purpose))
        self._queue.seek(state["position"])

    def train(self) -> None:
        """Runs until `progress.outcome` is set. Raises `Interrupted` after a stop signal."""
        setup, progress = self._setup, self.progress
        self._clock = clock = Clock(
            self._engine,
            setup.interrupts,
            setup.now,
            self._budget.tolerance,
            progress.submission_time,
        )
        self._recompiling = Recompiling(progress)
        try:
            with _frozen_heap(), setup.watcher.watching(self._status):
                while progress.outcome is None:
                    step, seconds = progress.global_step, progress.submission_time
                    with self._on_the_clock():
                        self._passes.take()  # Those made to initialise, or to prepare an eval.
                        while not self._must_pause():
                            self._step()
                            clock.tick()
                    progress.model_examples += self._passes.take()
                    self._recompiling.trained(progress.global_step - step, clock.elapsed - seconds)
                    self._pause()
        finally:
            setup.interrupts.set_alarm(0)
            self._queue.close()

    @contextlib.contextmanager
    def _on_the_clock(self) -> Iterator[None]:
        clock = self._clock
        self._setup.interrupts.set_alarm(self._timeout)
        longest = min(_LONGEST_STRETCH_SEC, self._timeout / 2 or _LONGEST_STRETCH_SEC)
        self._stretch_end = clock.elapsed + longest
        self._pause_step = self.progress.global_step + 1 if self._recompiling.is_cold else -1
        self._last_eval = Moment(self.progress.last_eval_step, self.progress.last_eval_seconds)
        limit = self._setup.settings.max_time_sec or math.inf
        clock.start(min(self._budget.next_deadline(self._last_eval), limit))
        self._wall_origin = time.time() - clock.elapsed
        yield
        clock.stop()
        self.progress.submission_time = clock.elapsed

    def _step(self) -> None:
        submission, step = self._submission, self.progress.global_step
        data_key, update_key = self._keys.for_step(step)
        now = self._setup.now
        try:
            began = now()
            batch = submission.data_selection(
                self._workload,
                self._queue,
                self._optimizer_state,
                self._params,
                self._model_state,
                self._hyperparameters,
                step,
                data_key,
            )
            self.progress.data_selection_time += now() - began
            extra = {"train_state": self._train_state()} if submission.wants_train_state else {}
            self._call(submission.update_params, update_key, batch=batch, **extra)
        except spec.TrainingCompleteError:
            self.progress.training_complete = True
        self.progress.global_step = step + 1

    def _call(self, function: Callable[..., Any], rng: spec.RandomState, **extra: Any) -> None:
        returned = function(
            current_param_container=self._params,
            model_state=self._model_state,
            optimizer_state=self._optimizer_state,
            global_step=self.progress.global_step,
            rng=rng,
            **self._constants,
            **extra,
        )
        self._adopt(returned)

    def _adopt(self, returned: Any) -> None:
        if not isinstance(returned, tuple | list) or len(returned) != 3:
            raise TypeError(
                "update_params and prepare_for_eval must return (optimizer_state, params, "
                f"model_state), not this {type(returned).__name__}"
            )
        self._optimizer_state, self._params, self._model_state = returned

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

    def _budget_used(self) -> float:
        return self._budget.share_used(self.progress.global_step, self._clock.elapsed)

    def _ending(self) -> Outcome | None:
        if self._budget_used() >= 1:
            return Outcome.BUDGET
        if self.progress.training_complete:
            return Outcome.COMPLETE
        steps, seconds = self._setup.settings.max_global_steps, self._setup.settings.max_time_sec
        if steps and self.progress.global_step >= steps:
            return Outcome.MAX_STEPS
        return Outcome.MAX_TIME if seconds and self._clock.elapsed >= seconds else None

    def _eval_is_due(self) -> bool:
        step, last = self.progress.global_step, self._last_eval
        return step > last.step and (
            step == 1 or self._budget.period_has_passed(step, self._clock.elapsed, last)
        )

    def _must_pause(self) -> bool:
        clock = self._clock
        return bool(
            self._eval_is_due()
            or self._ending()
            or clock.stop_signal
            or clock.elapsed >= self._stretch_end
            or self.progress.global_step == self._pause_step
        )

    def _pause(self) -> None:
        """All that happens between two stretches of training."""
        progress, signal = self.progress, self._clock.stop_signal
        is_last_step = self._ending() and progress.global_step > progress.last_eval_step
        due = self._eval_is_due() or is_last_step
        row = None
        # After a signal there may be no time for an eval. It will still be due on resume.
        if not signal:
            if self._engine.maximum([not self._engine.is_finite(self._params)])[0]:
                progress.outcome = Outcome.DIVERGED
            else:
                row = self._evaluate() if due else None
                progress.outcome = Outcome.TARGET if self._has_reached_targets() else self._ending()
        self._record(
            row, checkpoint=bool(progress.outcome or ((due or signal) and self._may_save()))
        )
        self._setup.watcher.paused(self._status())
        if signal:
            raise Interrupted(signal)

    def _may_save(self) -> bool:
        period = self._setup.settings.checkpoint_period_sec
        return not period or self._agreed_time_since(self._last_save) >= period

    def _has_reached_targets(self) -> bool:
        waits = self._setup.settings.waits_for_test_target and "test" in self._evaluator.splits
        progress = self.progress
        return progress.validation_goal_reached and (progress.test_goal_reached or not waits)

    def _evaluate(self) -> dict[str, float] | None:
        progress, settings = self.progress, self._setup.settings
        prepare = self._submission.prepare_for_eval
        if prepare and not settings.skip_evals and self._budget_used() <= 1:
            key = self._keys.single(f"eval {progress.global_step}")
            before = progress.submission_time
            with self._on_the_clock():
                self._call(prepare, key)
            self._recompiling.prepared_for_eval(progress.submission_time - before)
        progress.last_eval_step = progress.global_step
        progress.last_eval_seconds = progress.submission_time
        if settings.skip_evals or self._budget_used() > 1:
            return None
        began = self._setup.now()
        with self.profiler.profile("eval"), self._passes.evaluating():
            metrics = self._evaluator.evaluate(self._params, self._model_state)
        progress.eval_time += self._agreed_time_since(began)
        progress.validation_goal_reached |= self._workload.has_reached_validation_target(metrics)
        if "test" in self._evaluator.splits:
            progress.test_goal_reached |= self._workload.has_reached_test_target(metrics)
        (progress.data_selection_time,) = self._engine.maximum([progress.data_selection_time])
        row = {
            "global_step": progress.global_step,
            "examples": self._queue.position * self._setup.batch_size,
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
        if settings.count_passes:
            # A submission that calls the model itself is charged for the batches that it drew.
            row["model_examples"] = progress.model_examples or row["examples"]
        progress.eval_rows.append(row)
        self._eval_results.append((progress.global_step, dict(row)))
        return row

    def _record(self, eval_row: dict[str, float] | None, checkpoint: bool) -> None:
        progress, began = self.progress, self._setup.now()
        with self.profiler.profile("logs and checkpoints"):
            has_imported = self._setup.submission_file.code.has_imported_more
            if has_imported or progress.outcome or progress.global_step == 1:
                self._follow_code()
            # Logs first: a checkpoint counts on the rows before it being on disk.
            self._engine.on_main(lambda: self._write_logs(eval_row))
            if checkpoint and self._checkpoints:
                progress.total_duration, self._last_save = began - self._began, began
                keeps_all = self._plan.keeps_all_checkpoints
                # Two while training, so that a damaged one has another before it.
                keep = None if keeps_all else 1 if keeps_all is False and progress.outcome else 2
                self._checkpoints.save(progress.global_step, vars(progress), self._state(), keep)
        progress.logging_time += self._agreed_time_since(began)

    def _write_logs(self, eval_row: dict[str, float] | None) -> None:
        assert self.log
        if eval_row:
            self.log.add_eval(eval_row)
        self.log.flush()
        self.progress.measurement_rows = self.log.rows_written

    def _agreed_time_since(self, began: float) -> float:
        return self._engine.maximum([self._setup.now() - began])[0]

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
    """A full collection walks all that the framework has loaded, and takes a tenth of a second."""
    if gc.get_freeze_count() > len(gc.get_objects()):
        yield  # A fork server has frozen the framework. After a thaw, a collection would copy it.
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _as_named_tuple(point: dict[str, Any] | None) -> spec.Hyperparameters:
    if not point:
        return None
    return collections.namedtuple("Hyperparameters", list(point))(**point)
