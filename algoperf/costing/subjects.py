"""The two things that are timed: a model's plain pass, and an algorithm's whole step."""

import importlib
import itertools
import time
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from algoperf import spec, workloads
from algoperf.algorithms.recipe import Recipe
from algoperf.algorithms.wrapped import Weights
from algoperf.costing.batches import Batches
from algoperf.errors import InputError
from algoperf.harness import probing, resolution
from algoperf.harness.settings import RunSettings
from algoperf.harness.trial import seeds
from algoperf.harness.trial.budget import usual_batch_size
from algoperf.harness.trial.passes import PassCounter
from algoperf.harness.trial.training import as_named_tuple
from algoperf.tuning import hyperparameters, search_space


class Model:
    """A full-size workload on this process's device."""

    def __init__(self, settings: RunSettings, now: Callable[[], float] = time.perf_counter) -> None:
        self.settings, self._now = settings, now
        self.definition = definition = resolution.definition_of(settings)
        self.engine = engine = resolution.start_engine(settings, definition)
        self.gauge = importlib.import_module(f"algoperf.costing.{settings.framework}_gauge")
        self.gauge.compilations()  # This starts the count.
        engine.seed(0)
        self.keys = seeds.Keys(engine, 0)
        self.rng = self.keys.single("model")
        self.workload = workload = workloads.build_workload(definition, settings.framework)
        workload.metrics_logger = None
        workload.train_in(engine)
        self.batches = Batches(workload)
        self._compiles = resolution.compiles(settings.torch_compile, definition, engine)
        if self._compiles.loss:
            workload.loss_fn = engine.compiled(workload.loss_fn)  # type: ignore[method-assign]

    def new_weights(self) -> Weights:
        params, state = self.workload.init_model_fn(self.rng)
        if self._compiles.model:
            self.engine.compile(params)
        return params, state

    def batch(self, size: int) -> Any:
        return self.engine.place(self.batches.of_size(size))

    def seconds_of(self, work: Callable[..., Any], *arguments: Any) -> float:
        self.engine.wait()
        began = self._now()
        _kept_until_computed = work(*arguments)
        self.engine.wait()
        return self._now() - began


class Algorithm:
    """A submission with its hyperparameters, called as a trial would call it."""

    def __init__(self, model: Model) -> None:
        self._model, settings, definition = model, model.settings, model.definition
        self.source = source = resolution.source_of(settings)
        submission = source.load()
        point = self._point(submission)
        prober = probing.Prober(source, settings.workload, definition, model.engine)
        delivery = prober.find(point) if submission.wrapped else None
        self._submission = submission = source.load()
        self.batch_size = submission.batch_size(definition)
        self.recipe, self.values = Recipe(), dict(point)
        if (wrapped := submission.wrapped) and delivery:
            wrapped.delivery = delivery
            wrapped.batch_ratio = Fraction(self.batch_size, usual_batch_size(definition))
            self.recipe = wrapped.configure(point)[0]
            names = wrapped.factory_at(point).signature.arguments
            self.values = {name: wrapped.value_of(name, point) for name in names} | point
        self._hyperparameters = as_named_tuple(point)
        self.passes = PassCounter(model.engine, 1)
        self.passes.watch(model.workload)
        self.steps_taken = 0

    def _point(self, submission: Any) -> search_space.Point:
        """An optimizer has defaults. Any other submission takes the middle of its search space."""
        request = resolution.tuning_of(self._model.settings)
        if submission.wrapped:
            request = request._replace(search_space=hyperparameters.NO_SEARCH_SPACE)
        given = hyperparameters.read(request, self.source)
        hyperparameters.require_read(given, self.source)
        if not (given.space or given.fixed):
            return {}
        return search_space.middle_point(hyperparameters.search_space(given, submission) or [{}])

    def start(self, weights: Weights) -> spec.OptimizerState:
        self.weights, model = weights, self._model
        self._state = self._submission.init_optimizer_state(
            model.workload, *weights, self._hyperparameters, model.rng
        )
        return self._state

    def step(self, batch: Any, keys: list[spec.RandomState]) -> None:
        submission, workload, step = self._submission, self._model.workload, self.steps_taken
        queue, point = itertools.repeat(batch), self._hyperparameters
        extra = {"train_state": _BEFORE_ANY_EVAL} if submission.wants_train_state else {}
        try:
            self._state, params, model_state = submission.update_params(
                batch=submission.data_selection(
                    workload, queue, self._state, *self.weights, point, step, keys[0]
                ),
                workload=workload,
                current_param_container=self.weights[0],
                current_params_types=workload.model_params_types,
                model_state=self.weights[1],
                hyperparameters=point,
                loss_type=workload.loss_type,
                optimizer_state=self._state,
                eval_results=[],
                global_step=step,
                rng=keys[1],
                **extra,
            )
        except spec.TrainingCompleteError:
            raise InputError(
                f"{self.source.name} ended its training at step {step}, before its steps were "
                "timed. Lower --period."
            ) from None
        self.weights, self.steps_taken = (params, model_state), step + 1


_BEFORE_ANY_EVAL = {
    "is_time_remaining": True,
    **dict.fromkeys(("validation_goal_reached", "test_goal_reached", "training_complete"), False),
    **dict.fromkeys(("last_eval_time", "last_step_end_time"), 0.0),
    **{f"accumulated_{part}_time": 0.0 for part in ("submission", "eval", "logging")},
}
