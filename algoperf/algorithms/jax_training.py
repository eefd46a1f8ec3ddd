"""The training step around any optax transform: one compiled function that donates its buffers."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from algoperf import jax_sharding_utils, spec
from algoperf.algorithms import jax_evaluation, wrapped
from algoperf.algorithms.loss_scale import LossScale
from algoperf.algorithms.recipe import Recipe
from algoperf.algorithms.wrapped import Weights
from algoperf.checkpoint.tags import stored_as


@stored_as("jax trainer state")
class State(NamedTuple):
    step: Any
    optimizer: optax.OptState
    average: spec.ParameterContainer | None
    loss_scale: LossScale | None


@stored_as("jax trainer")
class Trainer:
    def __init__(
        self,
        state: State,
        train_step: Callable[..., tuple[State, Weights]],
        eval_weights: jax_evaluation.EvalWeights | None,
    ) -> None:
        replicated = jax_sharding_utils.get_replicate_sharding()
        # The state is typed and placed as the step returns it, or step 2 would compile again.
        # It is copied, because it may hold the parameters, and a buffer cannot be donated twice.
        self.state = jax.jit(_fresh_copy, out_shardings=replicated)(state)
        self.train_step = jax.jit(train_step, donate_argnums=(0, 1), out_shardings=replicated)
        self.eval_weights = eval_weights

    def step(self, weights: Weights, batch: Any, step: int, rng: spec.RandomState) -> Weights:
        if self.eval_weights:
            weights = self.eval_weights.leave(weights, batch)
        self.state, weights = self.train_step(self.state, weights, batch, rng)
        return weights

    def for_eval(self, weights: Weights, rng: spec.RandomState) -> Weights:
        return self.eval_weights.enter(self.state, weights, rng) if self.eval_weights else weights


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    workload: spec.Workload
    recipe: Recipe
    make: Callable[[Any], Any]
    peak_rate: Any
    """If it is None, the schedule scales the updates instead."""
    rates_in_state: dict[int, float]
    rate_share: Callable[[Any], Any]
    micro_batches: int

    def train_step(
        self, state: State, weights: Weights, batch: Any, rng: spec.RandomState
    ) -> tuple[State, Weights]:
        recipe, (params, model_state) = self.recipe, weights
        at = functools.partial(self._evaluate, model_state=model_state, batch=batch, rng=rng)
        (loss, gradients, model_state), loss_scale = _without_overflow(at, params, state.loss_scale)
        at = functools.partial(at, loss_scale=loss_scale)
        share, rate, optimizer_state = self.rate_share(state.step), self.peak_rate, state.optimizer
        if recipe.changes_rate and rate is not None:
            rate = rate * share
            optimizer_state = with_rates(optimizer_state, self.rates_in_state, share)
        updates, optimizer_state = update(
            self.make(rate), at, (loss, gradients), optimizer_state, params
        )
        if rate is None:
            updates = optax.tree.scale(share, updates)
        params = optax.apply_updates(params, updates)
        average = state.average
        if average is not None:
            average = optax.incremental_update(params, average, recipe.average_weight(state.step))
        state = State(
            state.step + 1, optimizer_state, average, loss_scale and loss_scale.after_success()
        )
        return _strongly_typed(state), (params, model_state)

    def _evaluate(
        self,
        params: Any,
        loss_scale: LossScale | None,
        model_state: Any,
        batch: Any,
        rng: spec.RandomState,
    ) -> tuple[jax.Array, Any, Any]:
        """The mean loss, its clipped gradient, and the new model state."""
        parts = wrapped.parts_of(batch, self.micro_batches)

        def scaled_loss(params: Any, state: Any, part: Any, rng: jax.Array) -> tuple[Any, Any]:
            summed, count, state = wrapped.training_loss(
                self.workload, self.recipe, (params, state), part, rng, update_batch_norm=True
            )
            return summed * loss_scale.factor if loss_scale else summed, (count, state)

        if parts == 1:

            def mean_loss(params: Any) -> tuple[jax.Array, Any]:
                summed, (count, new_state) = scaled_loss(params, model_state, batch, rng)
                return summed / count, new_state

            (loss, model_state), gradients = jax.value_and_grad(mean_loss, has_aux=True)(params)
        else:

            def add_part(carry: tuple[Any, Any], inputs: tuple[Any, Any]) -> tuple[Any, Any]:
                total, state = carry
                differentiate = jax.value_and_grad(scaled_loss, has_aux=True)
                (summed, (count, state)), gradients = differentiate(params, state, *inputs)
                return (optax.tree.add(total, gradients), state), (summed, count)

            start = optax.tree.zeros_like(params), model_state
            inputs = jax_evaluation.split(batch, parts), jax.random.split(rng, parts)
            (total, model_state), (sums, counts) = jax.lax.scan(add_part, start, inputs)
            loss, gradients = sums.sum() / counts.sum(), optax.tree.scale(1 / counts.sum(), total)
        if loss_scale:
            loss, gradients = optax.tree.scale(1 / loss_scale.factor, (loss, gradients))
        if self.recipe.grad_clip is not None:
            clip = optax.clip_by_global_norm(self.recipe.grad_clip)
            gradients, _ = clip.update(gradients, optax.EmptyState())
        return loss, gradients, model_state


def with_rates(state: Any, peaks: dict[int, float], share: Any) -> Any:
    """Sets the leaves at the indices in `peaks` to that share of their peak."""
    leaves, form = jax.tree.flatten(state)
    for index, peak in peaks.items():
        leaves[index] = jnp.asarray(peak * share, jnp.result_type(leaves[index]))
    return jax.tree.unflatten(form, leaves)


def _without_overflow(
    evaluate: Callable[..., Any], params: Any, loss_scale: LossScale | None
) -> tuple[Any, LossScale | None]:
    """Evaluates at the largest scale, from this one down, that leaves the gradient finite."""
    if loss_scale is None:
        return evaluate(params, None), None

    def overflowed(attempt: tuple[Any, LossScale]) -> jax.Array:
        (_, gradients, _), scale = attempt
        finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients)])
        return scale.can_shrink & ~finite.all()

    def again(attempt: tuple[Any, LossScale]) -> tuple[Any, LossScale]:
        scale = attempt[1].shrunk()
        return evaluate(params, scale), scale

    return jax.lax.while_loop(overflowed, again, (evaluate(params, loss_scale), loss_scale))


def update(
    transform: Any,
    at: Callable[[Any], Any],
    here: tuple[Any, Any],
    state: Any,
    params: Any,
    **others: Any,
) -> tuple[Any, Any]:
    """`at(params)` returns the loss and its gradient first. `here` holds both for `params`."""
    # optax's line searches, SAM and Sophia ask for these. The compiler removes the unused ones.
    extras = {
        "value": here[0],
        "grad": here[1],
        "value_fn": lambda params: at(params)[0],
        "obj_fn": lambda params: at(params)[0],
        "grad_fn": lambda params, *_: at(params)[1],
    } | others
    return _offering(transform, (here[1], state, params), extras)


def _offering(transform: Any, arguments: tuple[Any, ...], extras: dict[str, Any]) -> Any:
    """Passes those extras that the transform takes. A chain's signature does not tell which."""
    if not isinstance(transform, optax.GradientTransformationExtraArgs):
        return transform.update(*arguments)
    try:
        return transform.update(*arguments, **extras)
    except TypeError as error:
        taken = {name: value for name, value in extras.items() if repr(name) not in str(error)}
        if len(taken) == len(extras) or "keyword argument" not in str(error):
            raise
    return _offering(transform, arguments, taken)


def _strongly_typed(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), tree)


def _fresh_copy(tree: Any) -> Any:
    return jax.tree.map(jnp.copy, _strongly_typed(tree))
