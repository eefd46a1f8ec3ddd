"""Holds a submission's model, optimizer state and input queue, and calls its functions."""

import collections
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from algoperf import spec
from algoperf.checkpoint.tags import stored_as
from algoperf.data import stream
from algoperf.errors import InexactResumeError
from algoperf.harness.planning import TrialPlan
from algoperf.harness.trial import seeds
from algoperf.harness.trial.budget import usual_batch_size
from algoperf.harness.trial.passes import PassCounter
from algoperf.harness.trial.setup import Setup
from algoperf.profiler import Profiler
from algoperf.runlog.measurements import TrialLog
from algoperf.workloads import build_workload


class Training:
    """The trial decides which of these calls are timed. This class has no clock."""

    def __init__(
        self, setup: Setup, plan: TrialPlan, log: TrialLog | None, profiler: Profiler
    ) -> None:
        engine, definition = setup.engine, setup.definition
        self._setup, self._plan, self._engine = setup, plan, engine
        self.keys = seeds.Keys(engine, plan.seed)
        engine.seed(seeds.derive(plan.seed, "global"))
        self.submission = setup.source.load()
        if wrapped := self.submission.wrapped:
            wrapped.delivery = plan.delivery or wrapped.delivery
            wrapped.is_resumed = bool(plan.continues)
            wrapped.batch_ratio = Fraction(setup.batch_size, usual_batch_size(definition))
        if setup.recording.profiles:
            self.submission.profile_with(profiler)

        self.workload = workload = build_workload(definition, setup.framework)
        workload.metrics_logger = log
        workload.train_in(engine)
        self.passes = PassCounter(engine, setup.batch_size)
        if setup.counts_passes:
            self.passes.watch(workload)
        self.queue = self._input_queue()
        self.params, self.model_state = workload.init_model_fn(self.keys.single("model"))
        if setup.compiles.model:
            engine.compile(self.params)
        if setup.compiles.loss:
            workload.loss_fn = engine.compiled(workload.loss_fn)  # type: ignore[method-assign]

        self._hyperparameters = as_named_tuple(plan.hyperparameters)
        self.optimizer_state = self.submission.init_optimizer_state(
            workload,
            self.params,
            self.model_state,
            self._hyperparameters,
            self.keys.single("optimizer"),
        )
        engine.seed_dropout(seeds.derive(plan.seed, f"dropout {engine.rank}"))
        self.eval_results: list[tuple[Any, dict[str, float]]] = []
        self._constants = {
            "workload": workload,
            "current_params_types": workload.model_params_types,
            "hyperparameters": self._hyperparameters,
            "loss_type": workload.loss_type,
            "eval_results": self.eval_results,
        }

    def _input_queue(self) -> stream.InputQueue[Any]:
        setup, workload, engine = self._setup, self.workload, self._engine
        shard = stream.Shard(engine.rank, engine.world_size, engine.local_device_count)
        seed = seeds.derive(self._plan.seed, "data")
        batches = setup.data.train_batches(setup.batch_size, seed, shard)
        self._replayed = batches if isinstance(batches, stream.Replayed) else None

        def load(position: int) -> stream.Batch:
            return engine.stage(workload.lay_out(batches(position)))

        # Ranks would prefetch their bursts at different steps, and so keep each other waiting.
        bursts = setup.data.is_pure and engine.can_place_ahead and engine.world_size == 1
        return stream.InputQueue(load, engine.place, setup.definition.data.workers, bursts)

    def warm_up(self, step: int) -> None:
        """Makes a batch and the first keys, so that compiling for them is not charged."""
        # A user's data set may draw from the global generators, which a resume has just restored.
        before = self._engine.random_state()
        self.queue.rehearse()
        self._engine.set_random_state(before)
        self.keys.for_step(step)

    def select_batch(self, step: int, rng: spec.RandomState) -> Any:
        return self.submission.data_selection(
            self.workload,
            self.queue,
            self.optimizer_state,
            self.params,
            self.model_state,
            self._hyperparameters,
            step,
            rng,
        )

    def update(
        self, step: int, rng: spec.RandomState, batch: Any, train_state: Callable[[], Any]
    ) -> None:
        extra = {"train_state": train_state()} if self.submission.wants_train_state else {}
        self._call(self.submission.update_params, step, rng, batch=batch, **extra)

    def prepare_for_eval(self, step: int, rng: spec.RandomState) -> None:
        assert self.submission.prepare_for_eval
        self._call(self.submission.prepare_for_eval, step, rng)

    def _call(
        self, function: Callable[..., Any], step: int, rng: spec.RandomState, **extra: Any
    ) -> None:
        returned = function(
            current_param_container=self.params,
            model_state=self.model_state,
            optimizer_state=self.optimizer_state,
            global_step=step,
            rng=rng,
            **self._constants,
            **extra,
        )
        if not isinstance(returned, tuple | list) or len(returned) != 3:
            raise TypeError(
                "update_params and prepare_for_eval must return (optimizer_state, params, "
                f"model_state), not this {type(returned).__name__}"
            )
        self.optimizer_state, self.params, self.model_state = returned

    def state(self) -> dict[str, Any]:
        """What a checkpoint holds. The keys are part of its format."""
        read = {"read": self._replayed.checksum(self.queue.position)} if self._replayed else {}
        return read | {
            "params": self._engine.unwrap(self.params),
            "wrapper": self._engine.wrapper_state(self.params),
            "model_state": self.model_state,
            "optimizer_state": self.optimizer_state,
            "random_state": self._engine.random_state(),
            "position": self.queue.position,
            "rank": self._engine.rank,
        }

    def continue_from(self, state: dict[str, Any], step: int) -> None:
        self._require_fit(state)
        engine = self._engine
        if state["params"] is engine.unwrap(self.params):
            engine.set_wrapper_state(self.params, state["wrapper"])
        else:
            self.params = state["params"]
        self.optimizer_state, self.model_state = state["optimizer_state"], state["model_state"]
        engine.set_random_state(state["random_state"])
        if state["rank"] != engine.rank:  # A new rank must not repeat another's dropout masks.
            engine.seed_dropout(seeds.derive(self._plan.seed, f"dropout {engine.rank} from {step}"))
        self.queue.seek(state["position"])

    def _require_fit(self, state: dict[str, Any]) -> None:
        plan, wrapped = self._plan, self.submission.wrapped
        if wrapped and plan.earlier_versions and not wrapped.fits(state["optimizer_state"]):
            raise InexactResumeError(
                f"{plan.folder} cannot go on: the optimizer's state has another structure than in "
                "its checkpoint. To start again, use --overwrite."
            )
        if self._replayed:
            is_alike = self._replayed.checksum(state["position"]) == state["read"]
            if not all(self._engine.gather(is_alike)):
                raise InexactResumeError(
                    f"{plan.folder} cannot go on exactly: the training stream now gives other "
                    "examples than it did. Give its own generators a seed. To start again, use "
                    "--overwrite."
                )


def as_named_tuple(point: dict[str, Any] | None) -> spec.Hyperparameters:
    if not point:
        return None
    fields = collections.namedtuple("Hyperparameters", list(point))  # type: ignore[misc]
    return stored_as("hyperparameters")(fields)(**point)
