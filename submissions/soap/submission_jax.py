"""SOAP (Vyas et al., 2024) with warm-up and cosine decay, in JAX.

It is Adam in the eigenbases of Shampoo's statistics. For a matrix with gradient G:

    M = b1 M + (1 - b1) G           V = b2 V + (1 - b2) (QL' G QR)^2
    weights -= rate sqrt(1 - b2^t) / (1 - b1^t) QL (QL' M QR / (sqrt(V) + eps)) QR'
    weights -= rate weight_decay weights
    L = b2 L + (1 - b2) G G'        R = b2 R + (1 - b2) G' G

The first gradient only sets L and R, and their eigenvectors QL and QR. Every
`precondition_frequency` steps, one round of power iteration renews those. A kernel has a basis for
each axis. An axis longer than `max_precondition_dim` has none, and neither has a vector.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from algoperf.algorithms import ParameterInfo, jax_submission


class State(NamedTuple):
    """Of one parameter. The dicts are by axis."""

    m: jax.Array
    v: jax.Array
    statistics: dict[int, jax.Array]
    bases: dict[int, jax.Array]


def rotated(tensor: jax.Array, bases: dict[int, jax.Array], back: bool = False) -> jax.Array:
    for axis, basis in bases.items():
        tensor = jnp.moveaxis(jnp.tensordot(tensor, basis, (axis, int(back))), -1, axis)
    return tensor


def with_eigenvectors(state: State) -> State:
    bases = {axis: jnp.linalg.eigh(each)[1][:, ::-1] for axis, each in state.statistics.items()}
    return state._replace(bases=bases)


def with_renewed_bases(state: State) -> State:
    """The columns are sorted by their eigenvalues, and V goes with them."""
    v, bases = state.v, {}
    for axis, basis in state.bases.items():
        product = state.statistics[axis] @ basis
        order = jnp.argsort(-(basis * product).sum(0))
        v, bases[axis] = v.take(order, axis), jnp.linalg.qr(product[:, order])[0]
    return state._replace(v=v, bases=bases)


def soap(
    param_info: Any,
    learning_rate: float = 3e-3,
    beta1: float = 0.95,
    beta2: float = 0.95,
    eps: float = 1e-8,
    weight_decay: float = 0.01,
    precondition_frequency: int = 10,
    max_precondition_dim: int = 10_000,
) -> optax.GradientTransformation:
    def start(info: ParameterInfo) -> State:
        # Attention's kernels keep their heads apart, but are matrices.
        shape = ("ATTENTION" in info.type.name and info.matrix_shape) or info.shape
        sizes = enumerate(shape if info.matrix_shape else ())
        sides = {axis: jnp.zeros((n, n)) for axis, n in sizes if n <= max_precondition_dim}
        return State(jnp.zeros(shape), jnp.zeros(shape), sides, sides)

    def observe(state: State, g: jax.Array) -> State:
        statistics = {}
        for axis, statistic in state.statistics.items():
            rows = jnp.moveaxis(g, axis, 0).reshape(len(statistic), -1)
            statistics[axis] = beta2 * statistic + (1 - beta2) * rows @ rows.T
        return state._replace(statistics=statistics)

    def change(t: Any, g: jax.Array, weights: jax.Array, state: State) -> tuple[jax.Array, State]:
        g = g.reshape(state.m.shape)
        m = beta1 * state.m + (1 - beta1) * g
        v = beta2 * state.v + (1 - beta2) * rotated(g, state.bases) ** 2
        direction = rotated(rotated(m, state.bases) / (jnp.sqrt(v) + eps), state.bases, back=True)
        rate = learning_rate * jnp.sqrt(1 - beta2**t) / (1 - beta1**t)
        step = -rate * direction.reshape(weights.shape)
        step -= learning_rate * weight_decay * (weights + step)
        state = observe(state, g)
        later = state._replace(m=m, v=v)
        return jnp.where(t > 0, step, 0), jax.lax.switch(
            jnp.where(t > 0, 1 + (t % precondition_frequency == 0), 0),
            [lambda: with_eigenvectors(state), lambda: later, lambda: with_renewed_bases(later)],
        )

    def init(params: Any) -> Any:
        return jnp.zeros((), jnp.int32), jax.tree.map(start, param_info)

    def update(g: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        t, states = state
        pairs = jax.tree.map(lambda *leaves: change(t, *leaves), g, params, states)
        steps, states = (jax.tree.map(lambda _, x, i=i: x[i], g, pairs) for i in (0, 1))
        return steps, (t + 1, states)

    return optax.GradientTransformation(init, update)


submission = jax_submission(soap)
