"""Swaps in other weights for an eval, and then restores the training weights exactly."""

import collections
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from algoperf import jax_sharding_utils, spec
from algoperf.algorithms.wrapped import Weights
from algoperf.checkpoint.tags import stored_as


def split(batch: Any, parts: int) -> Any:
    """Micro-batches on a new first axis. Each takes every nth row, so no row changes device."""
    return jax.tree.map(lambda rows: rows.reshape(-1, parts, *rows.shape[1:]).swapaxes(0, 1), batch)


def states_in(state: optax.OptState, *classes: type) -> list[Any]:
    """The parts of an optimizer's state that are of these classes."""
    nodes = jax.tree.leaves(state, lambda node: isinstance(node, classes))
    return [node for node in nodes if isinstance(node, classes)]


def schedule_free_params(state: optax.OptState, params: Any) -> Any:
    """The eval weights of a transform that is or holds `optax.contrib.schedule_free`."""

    def of_leaf(found: Any, y: jax.Array, z: Any) -> jax.Array:
        # Under `optax.partition`, it holds a stand-in for each parameter that is not its own.
        if isinstance(z, optax.MaskedNode):
            return y
        return optax.contrib.schedule_free_eval_params(found._replace(z=z), y)

    for found in states_in(state, optax.contrib.ScheduleFreeState):
        params = jax.tree.map(functools.partial(of_leaf, found), params, found.z)
    return params


@stored_as("jax eval weights")
class EvalWeights:
    def __init__(
        self,
        workload: spec.Workload,
        model_state: spec.ModelAuxiliaryState,
        choose: Callable[[Any, Any], Any],
        batch_norm_batches: int,
        micro_batches: int,
    ) -> None:
        replicated = jax_sharding_utils.get_replicate_sharding()
        measure = functools.partial(_batch_statistics, workload, micro_batches)
        self.choose = jax.jit(choose, out_shardings=replicated)
        self.measure = jax.jit(measure, out_shardings=replicated)
        kept = batch_norm_batches if jax.tree.leaves(model_state) else 0
        self.batches: collections.deque[Any] = collections.deque(maxlen=kept)
        self.set_aside: Weights | None = None

    def enter(self, state: Any, weights: Weights, rng: spec.RandomState) -> Weights:
        if self.set_aside:
            return weights
        self.set_aside = params, model_state = weights
        params = self.choose(state, params)
        for count, batch in enumerate(self.batches, 1):
            model_state = self.measure(params, model_state, batch, rng, 1 / count)
        self.batches.clear()  # Otherwise the checkpoint that follows would hold them.
        return params, model_state

    def leave(self, weights: Weights, batch: Any) -> Weights:
        """Returns the training weights, and keeps the batch for BatchNorm's statistics."""
        self.batches.append(batch)
        weights, self.set_aside = self.set_aside or weights, None
        return weights


def _batch_statistics(
    workload: spec.Workload,
    micro_batches: int,
    params: Any,
    model_state: Any,
    batch: Any,
    rng: spec.RandomState,
    share: float,
) -> Any:
    """Moves the running statistics by `share` of the way to the batch's own."""

    def of_part(part: Any) -> Any:
        def after(start: float) -> Any:
            state, mode = optax.tree.full_like(model_state, start), spec.ForwardPassMode.TRAIN
            return workload.model_fn(params, part, state, mode, rng, True, dropout_rate=0.0)[1]

        return jax.tree.map(_statistic, model_state, after(0.0), after(1.0))

    of_parts = jax.lax.map(of_part, split(batch, micro_batches))

    def move(old: jax.Array, statistics: jax.Array) -> jax.Array:
        return (old + share * (statistics - old).mean(axis=0)).astype(old.dtype)

    return jax.tree.map(move, model_state, of_parts)


def _statistic(old: jax.Array, from_zero: jax.Array, from_one: jax.Array) -> jax.Array:
    """A layer returns m * start + (1 - m) * statistic, with a momentum m that only it knows.

    Two starts give both unknowns. State that is no such average stays as it is.
    """
    batch_share = 1 - (from_one - from_zero)
    return jnp.where(batch_share > 0, from_zero / batch_share, old)
