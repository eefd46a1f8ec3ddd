"""The submission functions around an optimizer, as far as both frameworks share them."""

import abc
import contextlib
import difflib
import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

from absl import logging

from algoperf import spec
from algoperf.algorithms.calling import AUTO, Calling
from algoperf.algorithms.delivery import HAS_OWN_SCHEDULE, Delivery
from algoperf.algorithms.factories import INNER, Factory, Wrapping
from algoperf.algorithms.recipe import DECAY_FIELDS, SCHEDULE_FIELDS, Recipe
from algoperf.definitions import workload_names
from algoperf.errors import InputError

Weights = tuple[spec.ParameterContainer, spec.ModelAuxiliaryState]


class Trainer(Protocol):
    """A trial's optimizer state. Checkpoints hold its attributes, by name: never rename one."""

    def step(self, weights: Weights, batch: Any, step: int, rng: spec.RandomState) -> Weights: ...

    def for_eval(self, weights: Weights, rng: spec.RandomState) -> Weights:
        """Returns the weights to evaluate. The next `step` is not affected by this."""


class Setup(NamedTuple):
    """What a point's hyperparameters and the submission's defaults come to."""

    factory: Factory
    arguments: dict[str, Any]
    recipe: Recipe
    calling: Calling
    asked: dict[str, Any]
    """The hyperparameters that were given and that the factory does not take."""

    @property
    def rate(self) -> Any:
        name = self.factory.rate_argument
        return self.arguments[name] if name else None

    def at_rate(self, rate: Any) -> "Setup":
        name = self.factory.rate_argument
        return self._replace(arguments=self.arguments | {name: rate}) if name else self

    @property
    def recipe_as_asked(self) -> Recipe:
        """An optimizer with its own schedule gets only as much of ours as the user asks for."""
        schedule = "constant" if self.recipe.schedule == AUTO else self.recipe.schedule
        warmup = self.asked.get("warmup_factor", 0.0)
        return self.recipe._replace(schedule=schedule, warmup_factor=warmup)

    def with_own_schedule(self, delivery: Delivery) -> Delivery:
        if self.recipe_as_asked.changes_rate:
            summary = f"{delivery.summary} on top of its own"
            return delivery._replace(is_on_top=True, summary=summary)
        return delivery._replace(unscheduled=delivery.unscheduled or HAS_OWN_SCHEDULE, places=())


class WrappedSubmission(abc.ABC):
    framework: str
    default_inner: str
    resources = contextlib.ExitStack()
    """It is closed when the submission is unloaded."""
    micro_batches = 1
    delivery = Delivery()
    is_resumed = False
    batch_ratio = Fraction(1)
    """The batch size, divided by the batch size for which the step hint is stated."""

    def __init__(
        self,
        factory: Factory,
        batch_sizes: Mapping[str, int],
        defaults: Mapping[str, Any],
        rate_reaches_zero: bool,
    ) -> None:
        self._outer = factory
        self._wrappings: dict[Any, Factory] = {}
        self._batch_sizes = batch_sizes
        self._defaults = defaults
        self._rate_reaches_zero = rate_reaches_zero

    @abc.abstractmethod
    def probe(self, workload: spec.Workload, point: Mapping[str, Any]) -> Delivery:
        """Takes a few steps, to see how to call the optimizer and where it keeps its rate."""

    @abc.abstractmethod
    def _trainer(self, workload: spec.Workload, weights: Weights, setup: Setup) -> Trainer: ...

    @abc.abstractmethod
    def _advice(self, factory: Factory) -> str:
        """Tells the user how to wrap an optimizer that failed in every way that was tried."""

    def factory_at(self, point: Mapping[str, Any]) -> Factory:
        """A wrapper's hyperparameters depend on the optimizer within it."""
        outer, given = self._outer, {**self._defaults, **point}
        if not (slot := outer.signature.inner):
            return outer
        if not isinstance(given.get(slot.name, ""), str) and (
            slot.name != INNER or not callable(given[INNER])
        ):
            return outer  # The submission's file has filled it in.
        word = given.get(slot.name)
        if isinstance(word, str) and word.isidentifier() and not outer.is_installed:
            return outer  # The word is not an import name, so the user's function interprets it.
        default = self.default_inner if slot.default is slot.empty else slot.default
        if outer.writes_inner_state:  # Adam would see existing state, and skip its own set-up.
            default = "torch.optim.SGD"
        inner = given.get(INNER, given.get(slot.name, default))
        if not (isinstance(inner, str) or callable(inner)):
            raise InputError(f"{INNER} must name an optimizer, as {self.default_inner} does.")
        if inner not in self._wrappings:
            name = inner if isinstance(inner, str) else f"{inner.__module__}.{inner.__name__}"
            within = Factory(self._imported(inner), int(self.framework == "pytorch"))
            self._wrappings[inner] = Wrapping(outer, within, name)
        return self._wrappings[inner]

    def _imported(self, inner: Any) -> Any:
        try:
            return pkgutil.resolve_name(inner) if isinstance(inner, str) else inner
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"Cannot import {INNER}={inner} ({error}). Name one like {self.default_inner}."
            ) from None

    def fits(self, restored: Any) -> bool:
        """Whether the step that was last built can go on from this trainer's state."""
        return True

    def configure(self, point: Mapping[str, Any]) -> tuple[Recipe, dict[str, Any]]:
        """The step's settings and the factory's arguments, or else an `InputError`."""
        setup = self._setup(point)
        return setup.recipe, setup.arguments

    def _setup(self, point: Mapping[str, Any]) -> Setup:
        factory, asked = self.factory_at(point), self._asked(point)
        recipe, arguments = factory.match(self._defaults, point)
        fields = {name: asked[name] for name in Calling._fields if name in asked}
        calling = Calling(**fields | {"closure": recipe.closure}).checked(self.framework)
        return Setup(factory, arguments, recipe, calling, asked)

    def _asked(self, point: Mapping[str, Any]) -> dict[str, Any]:
        given, factory = {**self._defaults, **point}, self.factory_at(point)
        return {name: value for name, value in given.items() if not factory.takes(name)}

    def _supplies(self, workload: spec.Workload, factory: Factory) -> dict[str, Any]:
        supplies = {"workload": workload, "steps": self._schedule_steps(workload)}
        return supplies | {"examples": "examples" in factory.wants and workload.num_train_examples}

    def require_effect(self, point: Mapping[str, Any], delivery: Delivery) -> None:
        """Refuses a rate or a schedule that was asked for, and would change nothing."""
        setup = self._setup(point)
        factory, rate = setup.factory, setup.factory.rate_argument
        if delivery.ignores_rate and setup.rate != factory.default_rate:
            raise InputError(
                f"{rate}={setup.rate:g} would have no effect: {factory.name} makes the same "
                f"steps at any {rate}. Drop it, or see that the optimizer uses it."
            )
        idle = Recipe().unscheduled()._asdict()
        asked = [
            name
            for name in SCHEDULE_FIELDS
            if setup.asked.get(name, AUTO) not in (AUTO, idle[name])
        ]
        if delivery.unscheduled and asked:
            raise InputError(
                f"{asked[0]} would have no effect on {factory.name}: {delivery.unscheduled}. Drop "
                "it from the hyperparameters."
            )

    def require_decay(self, points: Sequence[Mapping[str, Any]]) -> None:
        """Refuses settings of the decay, if none of the points has one."""
        recipes = [self.configure(point)[0] for point in points]
        if all(recipe.schedule == "constant" for recipe in recipes):
            for recipe in recipes:
                self._refuse_decay(recipe)

    def _refuse_decay(self, recipe: Recipe) -> None:
        # A default that goes with another schedule may stay, when a trial chooses the constant one.
        usual = Recipe._field_defaults | self._asked({})
        for name in DECAY_FIELDS:
            if getattr(recipe, name) != usual[name]:
                raise InputError(
                    f"{name} would have no effect, since the schedule is constant. Drop it, or "
                    "give schedule=cosine."
                )

    def _settled(self, setup: Setup, has_own_eval_weights: bool) -> Recipe:
        """Resolves `auto`. An optimizer with its own eval weights averages, so needs no decay."""
        recipe = setup.recipe
        if self.delivery.is_on_top:
            recipe = setup.recipe_as_asked
            if recipe.schedule == "constant":
                self._refuse_decay(recipe)
        if recipe.schedule == AUTO:
            if has_own_eval_weights and not self.is_resumed:
                self._refuse_decay(recipe)
            recipe = recipe._replace(schedule="constant" if has_own_eval_weights else "cosine")
        if has_own_eval_weights and recipe.average_decay is not None:
            raise InputError("This optimizer has eval weights of its own. Drop average_decay.")
        return recipe.unscheduled() if self.delivery.unscheduled else recipe

    def _schedule_steps(self, workload: spec.Workload) -> int:
        ratio = 1 if self.delivery.is_official else self.batch_ratio
        return max(1, workload.step_hint // ratio)

    @property
    def _reaches_zero(self) -> bool:
        return self._rate_reaches_zero or self.delivery.is_official

    def value_of(self, name: str, point: Mapping[str, Any]) -> Any:
        """The value of a hyperparameter at a point, or None if it has none of that name."""
        setup = self._setup(point)
        if setup.factory.takes(name):
            return setup.factory.value_of(name, setup.arguments)
        return setup.recipe._asdict().get(name)

    def get_batch_size(self, workload_name: str) -> int:
        if workload_name not in self._batch_sizes:
            # Misspellings are sought only now, since a user's own workload may have any name.
            for name in self._batch_sizes.keys() - workload_names():
                if difflib.get_close_matches(name, workload_names(), n=1) == [workload_name]:
                    raise InputError(
                        f"batch_sizes has {name!r}, which is no bundled workload. If it does not "
                        f"stand for {workload_name!r}, give that a size too."
                    )
            raise ValueError(f"The baseline's batch size serves for {workload_name}")
        return self._batch_sizes[workload_name]

    def init_optimizer_state(
        self,
        workload: spec.Workload,
        model_params: spec.ParameterContainer,
        model_state: spec.ModelAuxiliaryState,
        hyperparameters: spec.Hyperparameters,
        rng: spec.RandomState,
    ) -> Trainer:
        setup = self._setup(hyperparameters._asdict() if hyperparameters else {})
        setup = setup._replace(calling=setup.calling.settled(self.delivery.decisions))
        try:
            return self._trainer(workload, (model_params, model_state), setup)
        except Exception as error:
            self._explain(error)
            raise

    def _explain(self, error: Exception) -> None:
        """Adds advice if the optimizer fails at once, as it did in every try of the probe."""
        if not self.delivery.fault or isinstance(error, InputError):
            return None
        factory = self._outer
        if not factory.is_installed:
            return error.add_note(self._advice(factory))
        raise InputError(
            f"{factory.name} cannot take a step here ({in_one_line(error)}). "
            f"{self._advice(factory)}"
        ) from error

    def data_selection(self, workload: spec.Workload, input_queue: Iterator[Any], *_: Any) -> Any:
        return next(input_queue)

    def update_params(
        self,
        *,
        optimizer_state: Trainer,
        current_param_container: spec.ParameterContainer,
        model_state: spec.ModelAuxiliaryState,
        batch: Any,
        global_step: int,
        rng: spec.RandomState,
        **_: Any,
    ) -> spec.UpdateReturn:
        weights = current_param_container, model_state
        try:
            return optimizer_state, *optimizer_state.step(weights, batch, global_step, rng)
        except Exception as error:
            if global_step == 0:
                self._explain(error)
            raise

    def prepare_for_eval(
        self,
        *,
        optimizer_state: Trainer,
        current_param_container: spec.ParameterContainer,
        model_state: spec.ModelAuxiliaryState,
        rng: spec.RandomState,
        **_: Any,
    ) -> spec.UpdateReturn:
        weights = current_param_container, model_state
        return optimizer_state, *optimizer_state.for_eval(weights, rng)


def training_loss(
    workload: spec.Workload,
    recipe: Recipe,
    weights: Weights,
    batch: Any,
    rng: spec.RandomState,
    update_batch_norm: bool,
) -> tuple[spec.Tensor, spec.Tensor, spec.ModelAuxiliaryState]:
    """The batch's summed loss, the number of its valid examples, and the new model state."""
    (params, state), mode = weights, spec.ForwardPassMode.TRAIN
    # Without the keyword, the workload's own dropout rate applies.
    dropout = {} if recipe.dropout_rate is None else {"dropout_rate": recipe.dropout_rate}
    logits, state = workload.model_fn(params, batch, state, mode, rng, update_batch_norm, **dropout)
    loss = workload.loss_fn(batch["targets"], logits, batch.get("weights"), recipe.label_smoothing)
    return loss["summed"], loss["n_valid_examples"], state


def in_one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip().splitlines()[0].rstrip(".: ")


def warn_of_split_batch_norm(micro_batches: int) -> None:
    if micro_batches > 1:
        logging.warning(
            "This model has BatchNorm, which normalises each of the %d micro-batches by itself, so "
            "the updates differ from those of whole batches.",
            micro_batches,
        )


def parts_of(batch: Mapping[str, Any], micro_batches: int) -> int:
    """Into how many parts a batch is cut. The rows of a batch of graphs are not its examples."""
    if micro_batches > 1 and is_graph(batch.get("inputs")):
        logging.log_first_n(logging.WARNING, "--micro_batches leaves batches of graphs whole.", 1)
        return 1
    return micro_batches


def is_graph(inputs: Any) -> bool:
    return hasattr(inputs, "senders")
