"""The training step around any optax transform: one compiled function that donates its buffers."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from algoperf import jax_sharding_utils, spec
from algoperf.algorithms import jax_evaluation, jax_probe, parameters, wrapped
from algoperf.algorithms.delivery import Delivery
from algoperf.algorithms.factories import Factory
from algoperf.algorithms.loss_scale import LossScale, loss_scale_for
from algoperf.algorithms.recipe import Recipe
from algoperf.algorithms.wrapped import Weights
from algoperf.errors import InputError


class JaxSubmission(wrapped.WrappedSubmission):
    framework = "jax"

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
        super().__init__(factory, batch_sizes, defaults, rate_reaches_zero)
        self._eval_params = eval_params

    def probe(self, workload: spec.Workload, point: Mapping[str, Any]) -> Delivery:
        make, rate = self._maker(workload, self.configure(point)[1])
        return jax_probe.Probe(workload.param_shapes, make, _update, rate).delivery()

    def _maker(
        self, workload: spec.Workload, arguments: dict[str, Any]
    ) -> tuple[Callable[[Any], Any], Any]:
        """What makes the transform from a rate, and the peak rate."""
        supplies = {"workload": workload, "param_info": parameters.of_jax(workload)}
        name = self.factory.rate_argument

        def make(rate: Any) -> Any:
            made = self.factory(supplies=supplies, **arguments | ({name: rate} if name else {}))
            if not _is_transform(made):
                raise InputError(
                    f"{self.factory.name} must return an optax transform, not this "
                    f"{type(made).__name__}."
                )
            return made

        return make, arguments[name] if name else None

    def _trainer(
        self, workload: spec.Workload, weights: Weights, recipe: Recipe, arguments: dict[str, Any]
    ) -> "Trainer":
        params, model_state = weights
        make, rate = self._maker(workload, arguments)
        optimizer_state = make(rate).init(params)
        eval_params = self._eval_params or jax_evaluation.schedule_free_params(optimizer_state)
        recipe = self._settled(recipe, has_own_eval_weights=eval_params is not None)
        share = functools.partial(
            recipe.rate_share,
            step_hint=self._schedule_steps(workload),
            xp=jnp,
            reaches_zero=self._reaches_zero,
        )
        in_state = jax_probe.rates_in_state(make, rate, params) if self.delivery.places else {}
        step = _Step(workload, recipe, make, rate, in_state, share, self.micro_batches)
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
        """A step may have added to the state, or put a tree in a leaf's place."""
        if not isinstance(restored, Trainer):
            return True
        paths = {path[:end] for path in _paths_in(restored.state) for end in range(len(path) + 1)}
        return paths.issuperset(self._paths)


class State(NamedTuple):
    step: Any
    optimizer: optax.OptState
    average: spec.ParameterContainer | None
    loss_scale: LossScale | None


class Trainer:
    def __init__(
        self,
        state: State,
        train_step: Callable[..., tuple[State, Weights]],
        eval_weights: jax_evaluation.EvalWeights | None,
    ) -> None:
        replicated = jax_sharding_utils.get_replicate_sharding()
        # Typed and placed as the step returns it, or the second step would compile again.
        # Copied, because one buffer cannot be donated twice, and a state may hold the parameters.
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
class _Step:
    workload: spec.Workload
    recipe: Recipe
    make: Callable[[Any], Any]
    peak_rate: Any
    """Without one, the schedule scales the updates."""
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
            optimizer_state = jax_probe.with_rates(optimizer_state, self.rates_in_state, share)
        updates, optimizer_state = _update(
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

        def scaled_loss(*arguments: Any) -> tuple[jax.Array, tuple[jax.Array, Any]]:
            summed, others = self._loss(*arguments)
            return summed * loss_scale.factor if loss_scale else summed, others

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

    def _loss(
        self, params: Any, model_state: Any, batch: Any, rng: spec.RandomState
    ) -> tuple[jax.Array, tuple[jax.Array, Any]]:
        mode, recipe = spec.ForwardPassMode.TRAIN, self.recipe
        logits, model_state = self.workload.model_fn(
            params, batch, model_state, mode, rng, True, **recipe.dropout
        )
        loss = self.workload.loss_fn(
            batch["targets"], logits, batch.get("weights"), recipe.label_smoothing
        )
        return loss["summed"], (loss["n_valid_examples"], model_state)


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


def _update(
    transform: Any,
    at: Callable[[Any], Any],
    here: tuple[Any, Any],
    state: Any,
    params: Any,
    **others: Any,
) -> tuple[Any, Any]:
    """`at(params)` starts with a loss and its gradient, and `here` has those of these params."""
    # What optax's line searches and SAM ask for. Whatever goes unused is compiled away.
    extras = {
        "value": here[0],
        "grad": here[1],
        "value_fn": lambda params: at(params)[0],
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


def _eval_params(own: Callable[[Any, Any], Any] | None, state: State, params: Any) -> Any:
    return own(state.optimizer, params) if own else state.average


def _paths_in(state: State) -> list[tuple[str, ...]]:
    return [tuple(map(str, path)) for path, _ in jax.tree.leaves_with_path(state)]


def _is_transform(value: Any) -> bool:
    return not isinstance(value, type) and hasattr(value, "init") and hasattr(value, "update")


def _strongly_typed(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), tree)


def _fresh_copy(tree: Any) -> Any:
    return jax.tree.map(jnp.copy, _strongly_typed(tree))
