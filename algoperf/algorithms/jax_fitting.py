"""Finds how an optax transform wants to be called, and builds its training step."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from algoperf import spec
from algoperf.algorithms import jax_evaluation, jax_training, parameters, wrapped
from algoperf.algorithms.calling import AUTO
from algoperf.algorithms.delivery import NO_HIDDEN_MATRIX, Delivery, unchecked
from algoperf.algorithms.factories import Factory
from algoperf.algorithms.jax_probe import Probe, rates_in_state
from algoperf.algorithms.jax_training import State, Trainer
from algoperf.algorithms.loss_scale import loss_scale_for
from algoperf.algorithms.parameters import ParameterInfo
from algoperf.algorithms.wrapped import Setup
from algoperf.checkpoint.tags import stored_as
from algoperf.errors import InputError

_MATRIX_AXES = "muon_weight_dimension_numbers"
_FAST_AND_SLOW = "fast_and_slow"


class JaxSubmission(wrapped.WrappedSubmission):
    framework = "jax"
    default_inner = "optax.adamw"

    def __init__(
        self,
        make: Any,
        batch_sizes: Mapping[str, int],
        defaults: Mapping[str, Any],
        rate_reaches_zero: bool,
        eval_params: Callable[[Any, Any], Any] | None,
    ) -> None:
        def transform() -> Any:
            return make

        factory = Factory(transform if _is_transform(make) else make, positional=0)
        if factory.takes("adv_optimizer") and "adv_optimizer" not in defaults:
            factory = Factory(_with_ascent(make), positional=0)
        super().__init__(factory, batch_sizes, defaults, rate_reaches_zero)
        self._eval_params = eval_params

    def _setup(self, point: Mapping[str, Any]) -> Setup:
        setup = super()._setup(point)
        for name in ("create_graph", "process_group", "adamw_lr"):
            if name in setup.asked:
                raise InputError(f"{name} is for PyTorch optimizers. Drop it.")
        if setup.calling.param_form == "matrices" and not setup.factory.takes(_MATRIX_AXES):
            raise InputError(
                f"In JAX, param_form=matrices needs a factory that takes {_MATRIX_AXES}. For "
                "another, use optax.partition with param_info's is_hidden_matrix."
            )
        return setup

    def probe(self, workload: spec.Workload, point: Mapping[str, Any]) -> Delivery:
        setup = self._setup(point)
        factory, arguments = setup.factory, setup.arguments
        decisions = factory.decisions(arguments)
        form = asked = setup.calling.param_form
        try:
            if asked == AUTO and factory.takes(_MATRIX_AXES) and _MATRIX_AXES not in arguments:
                form = decisions["param_form"] = "matrices"
            infos = jax.tree.leaves(parameters.of_jax(workload))
            if form == "matrices" and not any(info.is_hidden_matrix for info in infos):
                decisions |= NO_HIDDEN_MATRIX
            probe = Probe(workload.param_shapes, self._maker(workload, setup, form), setup.rate)
            if asked == AUTO and probe.has_state(optax.LookaheadState):
                form = decisions["param_form"] = _FAST_AND_SLOW
                probe = Probe(workload.param_shapes, self._maker(workload, setup, form), setup.rate)
            probe.require_shapes(factory.name)
            delivery = probe.delivery()
            if form == _FAST_AND_SLOW and not factory.rate_argument:
                delivery = Delivery(unscheduled="scaling its updates would part its two weights")
            has_own_schedule = probe.has_own_schedule()
        except InputError:
            raise
        except Exception as error:  # If the trial meets it too, it will show the traceback.
            fault = type(error).__name__
            delivery = unchecked(f"{fault} on a made-up loss")._replace(fault=fault)
            has_own_schedule = False
        if has_own_schedule or factory.knows_length(arguments):
            delivery = setup.with_own_schedule(delivery)
        return delivery._replace(decisions=tuple(decisions.items()))

    def _maker(self, workload: spec.Workload, setup: Setup, form: str) -> Callable[[Any], Any]:
        """Returns a function that makes the transform from a rate."""
        factory, info = setup.factory, parameters.of_jax(workload)
        supplies = self._supplies(workload, factory) | {"param_info": info}
        axes = {_MATRIX_AXES: jax.tree.map(_matrix_axes, info)} if form == "matrices" else {}

        def make(rate: Any) -> Any:
            made = factory(supplies, setup.at_rate(rate).arguments | axes)
            if not _is_transform(made):
                raise InputError(
                    f"{factory.name} must return an optax transform, not this "
                    f"{type(made).__name__}."
                )
            return _with_slow_weights(made) if form == _FAST_AND_SLOW else made

        return make

    def _trainer(self, workload: spec.Workload, weights: wrapped.Weights, setup: Setup) -> Trainer:
        (params, model_state), form = weights, setup.calling.param_form
        make, rate = self._maker(workload, setup, form), setup.rate
        optimizer_state = make(rate).init(params)
        eval_params = self._eval_params
        if jax_evaluation.states_in(optimizer_state, optax.contrib.ScheduleFreeState):
            eval_params = eval_params or jax_evaluation.schedule_free_params
        recipe = self._settled(setup, has_own_eval_weights=eval_params is not None)
        if form == _FAST_AND_SLOW and not eval_params and recipe.average_decay is None:
            eval_params = _slow_weights
        share = functools.partial(
            recipe.rate_share,
            step_hint=self._schedule_steps(workload),
            xp=jnp,
            reaches_zero=self._reaches_zero,
        )
        in_state = rates_in_state(make, rate, params) if self.delivery.places else {}
        step = jax_training.Step(workload, recipe, make, rate, in_state, share, self.micro_batches)
        average = None if recipe.average_decay is None else params
        state = State(0, optimizer_state, average, loss_scale_for(workload))
        if jax.tree.leaves(model_state):
            wrapped.warn_of_split_batch_norm(self.micro_batches)
        eval_weights = None
        if eval_params or state.average is not None:
            choose = functools.partial(_eval_params, eval_params)
            eval_weights = jax_evaluation.EvalWeights(
                workload, model_state, choose, recipe.batch_norm_batches, self.micro_batches
            )
        self._paths = _paths_in(state)
        return Trainer(state, step.train_step, eval_weights)

    def fits(self, restored: Any) -> bool:
        """The restored state may be larger, since a step can add leaves or expand one."""
        if not isinstance(restored, Trainer):
            return True
        paths = {path[:end] for path in _paths_in(restored.state) for end in range(len(path) + 1)}
        return paths.issuperset(self._paths)

    def _advice(self, factory: Factory) -> str:
        return (
            "It was offered value, grad, value_fn, obj_fn and grad_fn. If it needs other "
            f"arguments, write a function around it:\n\n{factory.example('lr, ...')}\n\nIf it "
            "needs other gradients, take them in the update_params that `algoperf new submission "
            "FOLDER` writes."
        )


@stored_as("jax slow weights")
class SlowWeights(NamedTuple):
    """Checkpoints store these fields by name, so never rename one."""

    inner: optax.OptState
    slow: spec.ParameterContainer


def _with_slow_weights(lookahead: Any) -> optax.GradientTransformation:
    """optax's Lookahead wants two sets of weights, so the slow ones move into its state."""

    def init(params: Any) -> SlowWeights:
        return SlowWeights(lookahead.init(optax.LookaheadParams(params, params)), params)

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, SlowWeights]:
        both = optax.LookaheadParams(params, state.slow)
        updates, inner = lookahead.update(gradients, state.inner, both)
        return updates.fast, SlowWeights(inner, optax.apply_updates(state.slow, updates.slow))

    return optax.GradientTransformation(init, update)


def _slow_weights(state: SlowWeights, params: Any) -> Any:
    return state.slow


def _with_ascent(sam: Callable[..., Any]) -> Callable[..., Any]:
    """optax's SAM wants a second transform. This supplies the ascent step of the SAM paper."""

    def make(optimizer: Any, rho: float = 0.05, **others: Any) -> Any:
        ascent = optax.chain(optax.contrib.normalize(), optax.sgd(rho))
        return sam(optimizer, ascent, **{"opaque_mode": True} | others)

    ours, theirs = (list(inspect.signature(maker).parameters.values()) for maker in (make, sam))
    functools.update_wrapper(make, sam)
    vars(make)["__signature__"] = inspect.Signature(ours[:2] + theirs[2:])
    return make


def _matrix_axes(info: ParameterInfo) -> Any:
    """Returns None for a parameter that Adam should train instead of Muon."""
    if not (info.matrix_shape and info.is_hidden_matrix):
        return None
    axes = tuple(range(info.rank))
    split = next(end for end in axes[1:] if math.prod(info.shape[:end]) == info.matrix_shape[0])
    return optax.contrib.MuonDimensionNumbers(axes[:split], axes[split:])


def _eval_params(own: Callable[[Any, Any], Any] | None, state: State, params: Any) -> Any:
    return own(state.optimizer, params) if own else state.average


def _paths_in(state: State) -> list[tuple[str, ...]]:
    return [tuple(map(str, path)) for path, _ in jax.tree.leaves_with_path(state)]


def _is_transform(value: Any) -> bool:
    return not isinstance(value, type) and hasattr(value, "init") and hasattr(value, "update")
