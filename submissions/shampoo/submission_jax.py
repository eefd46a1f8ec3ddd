"""Shampoo (Gupta et al., 2018) grafted onto Adam (Anil et al., 2020), in JAX.

For a layer's weights as a matrix, with gradient G and Adam's bias-corrected moments M and V:

    L = b2 L + (1 - b2) G G'        R = b2 R + (1 - b2) G' G
    S = L^(-1/4) M R^(-1/4)
    A = M / (sqrt(V) + 1e-8)
    weights -= rate (S |A| / |S| + weight_decay weights)

The roots are taken every `root_period` steps, with `damping` times the largest eigenvalue added to
each. A side longer than `max_side` is left out, and the other then has the power -1/2. Before the
first roots, and for biases and scales, S is A, which makes the step AdamW's.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from algoperf.algorithms import ParameterInfo, jax_submission

TINY = 1e-30


class Sides(NamedTuple):
    """Of one parameter: 0 is L, and 1 is R."""

    statistics: dict[int, jax.Array]
    roots: dict[int, jax.Array]


def inverse_root(statistic: jax.Array, root: int, damping: float) -> jax.Array:
    """Up to a factor, which grafting removes."""
    values, vectors = jnp.linalg.eigh(statistic)
    values = jnp.maximum(values, 0) / jnp.maximum(values.max(), TINY) + damping
    return vectors * values ** (-1 / root) @ vectors.T


def shampoo(
    param_info: Any,
    learning_rate: float = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    weight_decay: float = 0.07,
    root_period: int = 20,
    damping: float = 1e-6,
    max_side: int = 2048,
) -> optax.GradientTransformation:
    adam = optax.scale_by_adam(beta1, beta2)

    def start(info: ParameterInfo) -> Sides:
        sides = enumerate(info.matrix_shape or ())
        zeros = {side: jnp.zeros((n, n)) for side, n in sides if n <= max_side}
        return Sides(zeros, zeros)

    def observe(t: Any, info: ParameterInfo, g: jax.Array, sides: Sides) -> Sides:
        statistics = {}
        for side, statistic in sides.statistics.items():
            rows = jnp.moveaxis(g.reshape(info.matrix_shape), side, 0)
            statistics[side] = beta2 * statistic + (1 - beta2) * rows @ rows.T

        def new_roots() -> dict[int, jax.Array]:
            root = 2 * len(statistics)
            return {side: inverse_root(each, root, damping) for side, each in statistics.items()}

        return Sides(statistics, jax.lax.cond(t % root_period == 0, new_roots, lambda: sides.roots))

    def graft(t: Any, info: ParameterInfo, a: jax.Array, m: jax.Array, sides: Sides) -> jax.Array:
        if not sides.roots:
            return a
        s = m.reshape(info.matrix_shape)
        for side, root in sides.roots.items():
            s = s @ root if side else root @ s
        s = s.reshape(info.shape) / jnp.maximum(jnp.linalg.norm(s), TINY) * jnp.linalg.norm(a)
        return jnp.where(t < root_period, a, s)

    def init(params: Any) -> Any:
        return adam.init(params), jax.tree.map(start, param_info)

    def update(g: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        a, moments = adam.update(g, state[0])
        t = moments.count
        m = optax.tree.bias_correction(moments.mu, beta1, t)
        sides = jax.tree.map(lambda *leaves: observe(t, *leaves), param_info, g, state[1])
        direction = jax.tree.map(lambda *leaves: graft(t, *leaves), param_info, a, m, sides)
        return direction, (moments, sides)

    return optax.chain(
        optax.GradientTransformation(init, update),
        optax.add_decayed_weights(weight_decay),
        optax.scale_by_learning_rate(learning_rate),
    )


submission = jax_submission(shampoo)
