"""Writes a trial's folder while the clock is stopped: meta data, measurements and checkpoints."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from algoperf import spec
from algoperf.checkpoint import codecs
from algoperf.checkpoint.checkpoints import Checkpoints
from algoperf.checkpoint.snapshot import Snapshotter
from algoperf.data.stream import InputQueue
from algoperf.harness.planning import TrialPlan
from algoperf.harness.trial.description import Description
from algoperf.harness.trial.progress import Progress
from algoperf.harness.trial.setup import Setup
from algoperf.harness.trial.training import Training
from algoperf.runlog import dashboards, identity, records
from algoperf.runlog.measurements import TrialLog
from algoperf.runlog.records import TrialResult
from algoperf.scoring import trials


class Recorder:
    """Every rank calls its methods, and the main rank writes."""

    def __init__(self, setup: Setup, plan: TrialPlan, description: Description) -> None:
        self.log = TrialLog(plan.folder) if setup.engine.is_main else None
        self._setup, self._plan, self._description = setup, plan, description
        self._engine = setup.engine
        self._meta_data = description.meta_data_of(plan)
        self._checkpoints: Checkpoints | None = None

    def write_start(self, flags: dict[str, Any]) -> None:
        plan = self._plan
        flags = flags | {"save_intermediate_checkpoints": plan.keeps_all_checkpoints}
        content = flags, self._meta_data, plan.hyperparameters
        self._engine.on_main(lambda: records.write_start(plan.folder, plan.start, *content))
        self._started_at = time.time()

    def restore(self, training: Training) -> Progress | None:
        """Notes the initial state, and then continues from a checkpoint, if there is one."""
        setup, plan, engine = self._setup, self._plan, self._engine
        self._note_loaded_code(training)
        if not (setup.recording.saves_checkpoints or plan.start):
            return None
        initial = training.state()
        stateless = (spec.Workload, InputQueue, TrialLog, *engine.stateless_types)
        snapshotter = Snapshotter(
            initial, codecs.of_engine(engine.backend), stateless, setup.source.code.namespaces
        )
        checkpoints = Checkpoints(plan.folder, engine, snapshotter)
        if setup.recording.saves_checkpoints:
            self._checkpoints = checkpoints
        wrapper = None if initial["params"] is training.params else training.params
        if not (saved := plan.start and checkpoints.restore(initial, wrapper)):
            return None
        progress = Progress(**saved[0])
        training.continue_from(saved[1], progress.global_step)
        return progress

    @contextlib.contextmanager
    def open_logs(self, progress: Progress) -> Iterator[None]:
        plan, recording = self._plan, self._setup.recording

        def open_on_main() -> None:
            log = self.log
            assert log
            scope.callback(log.close)
            scope.callback(log.flush)  # A submission may have logged rows before it raised.
            log.rewind(progress.eval_rows, progress.measurement_rows)
            log.add_dashboard(dashboards.TensorBoard(plan.folder))
            if recording.uses_wandb:
                name = "/".join(plan.folder.parts[-3:])
                config = self._meta_data | {"hyperparameters": plan.hyperparameters}
                log.add_dashboard(dashboards.Wandb(plan.folder, name, config))
            if recording.captures_trace:
                scope.enter_context(self._engine.trace(plan.folder))

        with contextlib.ExitStack() as scope:
            self._engine.on_main(open_on_main)
            yield

    def write_logs(
        self, training: Training, progress: Progress, eval_row: dict[str, float] | None
    ) -> None:
        def write_on_main() -> None:
            assert self.log
            if eval_row:
                self.log.add_eval(eval_row)
            self.log.flush()
            progress.measurement_rows = self.log.rows_written

        has_imported = self._setup.source.code.has_imported_more
        if has_imported or progress.outcome or progress.global_step == 1:
            self._note_loaded_code(training)
        self._engine.on_main(write_on_main)

    def save_checkpoint(self, training: Training, progress: Progress) -> None:
        if not self._checkpoints:
            return
        keeps_all = self._plan.keeps_all_checkpoints
        # Two checkpoints are kept during training, in case the newest one is damaged.
        keep = None if keeps_all else 1 if keeps_all is False and progress.outcome else 2
        self._checkpoints.save(progress.global_step, vars(progress), training.state(), keep)

    def result(self, progress: Progress, error: str | None) -> TrialResult:
        plan, definition = self._plan, self._setup.definition
        loaded = {field: self._meta_data[field] for field in identity.LOADED}
        row = trials.first_row_at_target(progress.eval_rows, definition)
        return TrialResult(
            trial=plan.number,
            outcome=str(progress.outcome),
            time_to_target=row["score"] if row else float("inf"),
            steps_to_target=int(row["global_step"]) if row else None,
            best_value=trials.best_value(progress.eval_rows, definition),
            global_step=progress.global_step,
            submission_time=progress.submission_time,
            hyperparameters=plan.hyperparameters,
            rng_seed=plan.seed,
            error=error,
            provenance=self._description.provenance_of(plan) | loaded,
            folder=plan.folder,
            started_at=self._started_at,
            ended_at=time.time(),
        )

    def _note_loaded_code(self, training: Training) -> None:
        """A submission may import more as it runs, and that code is part of its identity too."""
        self._setup.source.code.follow(training.optimizer_state)
        if not self._engine.is_main:
            return
        if (known := self._description.with_code(self._meta_data)) != self._meta_data:
            self._meta_data = known
            records.write_meta_data(self._plan.folder, self._plan.start, known)
