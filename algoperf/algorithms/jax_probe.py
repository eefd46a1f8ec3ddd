"""Finds out where an optax transform keeps its rate, by lowering it in each place."""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from algoperf.algorithms import delivery, jax_training
from algoperf.algorithms.delivery import LOWERED, Delivery
from algoperf.algorithms.jax_evaluation import states_in
from algoperf.errors import InputError

IN_STATE = "state"
_WEIGHT_SIZE, _GRADIENT_SIZE = 0.1, 0.01


def rates_in_state(make: Callable[[Any], Any], rate: float, params: Any) -> dict[int, float]:
    """Finds the scalar leaves of the state that scale with the rate: their values, by index."""

    def scalars(params: Any, rate: float) -> dict[int, Any]:
        leaves = enumerate(jax.tree.leaves(make(rate).init(params)))
        return {
            index: leaf
            for index, leaf in leaves
            if jnp.ndim(leaf) == 0 and jnp.result_type(leaf).kind == "f"
        }

    at_both_rates = jax.jit(lambda tree: (scalars(tree, rate), scalars(tree, LOWERED * rate)))
    full, lowered = at_both_rates(params)
    return {
        index: float(peak)
        for index, peak in full.items()
        if delivery.is_lowered(float(lowered.get(index, 0)), float(peak))
    }


class Probe:
    """Trains made-up weights on a made-up loss, with the transform that `make(rate)` gives."""

    def __init__(self, shapes: Any, make: Callable[[Any], Any], rate: Any) -> None:
        draw = functools.partial(np.random.default_rng(0).normal, 0, _WEIGHT_SIZE)
        self._params = jax.tree.map(lambda leaf: np.float32(draw(leaf.shape_tuple)), shapes)
        self._make, self._rate = make, rate

    def delivery(self) -> Delivery:
        if callable(self._rate):
            return Delivery(unscheduled="it was given a schedule of its own")
        if self._rate is None:  # The schedule scales the updates, which would undo a line search.
            return Delivery(unscheduled="it searches for its own rate" if self._searches() else "")
        try:
            return self._find(is_traced=True)
        except jax.errors.ConcretizationTypeError:
            why = "its factory computes with the rate in Python, as for a schedule of its own"
            return self._find(is_traced=False)._replace(unscheduled=why, places=())

    def has_state(self, *classes: type) -> bool:
        return bool(states_in(self._state, *classes))

    def has_own_schedule(self) -> bool:
        """A transform that has no rate and reads the loss sets its own step, as Polyak's does."""
        injected = states_in(self._state, optax.InjectStatefulHyperparamsState)
        return (
            self.has_state(optax.ScaleByScheduleState, optax.contrib.ReduceLROnPlateauState)
            or any("learning_rate" in state.hyperparams_states for state in injected)
            or (self._rate is None and self._reads_loss())
        )

    def require_shapes(self, name: str) -> None:
        """Adding the updates to the weights would broadcast them."""
        pairs = zip(jax.tree.leaves(self._traced()[0]), jax.tree.leaves(self._params), strict=False)
        if any(jnp.shape(update) != jnp.shape(param) for update, param in pairs):
            raise InputError(
                f"The updates of {name} lack the shapes of the weights, as if it took a gradient "
                "for each example. Take those with jax.vmap(jax.grad(...)), in the update_params "
                "that `algoperf new submission FOLDER` writes."
            )

    @functools.cached_property
    def _state(self) -> Any:
        before = logging.root.manager.disable
        logging.disable(logging.WARNING)  # Lookahead warns that it wants two sets of weights.
        try:
            return jax.eval_shape(self._make(self._rate).init, self._params)
        finally:
            logging.disable(before)

    def _traced(self, **extras: Any) -> Any:
        """The shapes of one update."""

        def update(params: Any, state: Any) -> Any:
            at, transform = jax.value_and_grad(optax.tree.norm), self._make(self._rate)
            return jax_training.update(transform, at, at(params), state, params, **extras)

        return jax.eval_shape(update, self._params, self._state)

    def _searches(self) -> bool:
        asked = []

        def value_fn(params: Any) -> Any:
            asked.append(params)
            return optax.tree.norm(params)

        self._traced(value_fn=value_fn)
        return bool(asked)

    def _reads_loss(self) -> bool:
        try:
            self._traced(value=None)
        except (TypeError, ValueError):
            return True
        return False

    def _find(self, is_traced: bool) -> Delivery:
        train = self._trainer(self._rate, {}, is_traced)
        for steps in (3, delivery.MOST_STEPS):
            full, _ = train(steps, 1.0)
            if full.any():
                break
        if not delivery.have_moved(full):
            return delivery.unchecked("no weight moved by a finite amount")
        reached = delivery.responded(train(steps, LOWERED)[0], full)
        places: tuple[str, ...] = ()
        if not reached.all() and (peaks := self._steady_rates(train(steps, 1.0)[1])):
            distances, _ = self._trainer(self._rate, peaks, is_traced)(steps, LOWERED)
            if (in_state := delivery.responded(distances, full)).sum() > reached.sum():
                reached, places = in_state, (IN_STATE,)
        if reached.any():
            return Delivery(places, summary=delivery.summary(reached))
        lowered, _ = self._trainer(LOWERED * self._rate, {}, is_traced)(steps, 1.0)
        ignores_rate = np.array_equal(lowered, full)
        return Delivery(unscheduled=delivery.TAKES_NO_SCHEDULE, ignores_rate=ignores_rate)

    def _steady_rates(self, last_state: Sequence[Any]) -> dict[int, float]:
        """The rates in the state. There are none if the transform changes one by itself."""
        peaks = rates_in_state(self._make, self._rate, self._params)
        return peaks if all(last_state[index] == peak for index, peak in peaks.items()) else {}

    def _trainer(
        self, rate: float, peaks: dict[int, float], is_traced: bool
    ) -> Callable[[int, float], tuple[np.ndarray, list[Any]]]:
        """Its result returns how far each parameter moved after step 1, and the last state."""

        @functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
        def step(params: Any, state: Any, targets: Any, share: Any) -> tuple[Any, Any]:
            def loss(params: Any) -> Any:
                away = optax.tree.sub(params, targets)
                return _GRADIENT_SIZE / 2 * optax.tree.norm(away, squared=True)

            transform = self._make(rate * share if is_traced else rate)
            at = jax.value_and_grad(loss)
            state = jax_training.with_rates(state, peaks, share)
            updates, state = jax_training.update(transform, at, at(params), state, params)
            return optax.apply_updates(params, updates), state

        first = jax.device_get((self._params, jax.jit(self._make(rate).init)(self._params)))

        def train(steps: int, share: float) -> tuple[np.ndarray, list[Any]]:
            params, state = origins, _ = jax.device_get(step(*first, self._targets(0), 1.0))
            for number in range(1, steps):
                params, state = jax.device_get(step(params, state, self._targets(number), share))
            distances = jax.tree.map(lambda a, b: np.linalg.norm(a - b), params, origins)
            return np.array(jax.tree.leaves(distances)), jax.tree.leaves(state)

        return train

    def _targets(self, step: int) -> Any:
        """The minimum of the loss, which lies in one direction but moves a little."""
        steady, noise = np.random.default_rng(1), np.random.default_rng(step + 2)

        def target(param: Any) -> np.ndarray:
            away = steady.normal(size=param.shape) + noise.normal(size=param.shape) / 4
            return (np.asarray(param) + away).astype(param.dtype)

        return jax.tree.map(target, self._params)
