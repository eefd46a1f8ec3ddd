"""NAdamW with linear warm-up and cosine decay, in JAX: the benchmark's baseline.

At step t, from 1, with gradient g:

    m = b1 m + (1 - b1) g
    v = b2 v + (1 - b2) g^2
    direction = (b1 m + (1 - b1) g) / (1 - b1^t) / (sqrt(v / (1 - b2^t)) + 1e-8)
    weights -= rate (direction + weight_decay weights)

This is not `optax.nadamw`, whose bias correction differs. The defaults serve self-tuning, and
whatever a search space leaves out.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from algoperf.algorithms import jax_submission

EPSILON = 1e-8


def scale_by_nadam(b1: float, b2: float) -> optax.GradientTransformation:
    def update(g: Any, state: Any, params: Any = None) -> tuple[Any, optax.ScaleByAdamState]:
        t = state.count + 1
        m = optax.tree.update_moment(g, state.mu, b1, 1)
        v = optax.tree.update_moment(g, state.nu, b2, 2)
        direction = jax.tree.map(
            lambda look_ahead, v: look_ahead / (jnp.sqrt(v) + EPSILON),
            optax.tree.bias_correction(optax.tree.update_moment(g, m, b1, 1), b1, t),
            optax.tree.bias_correction(v, b2, t),
        )
        return direction, optax.ScaleByAdamState(t, m, v)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)


def nadamw(
    learning_rate: optax.ScalarOrSchedule = 0.0017486387539278373,
    beta1: float = 1 - 0.06733926164,
    beta2: float = 0.9955159689799007,
    weight_decay: float = 0.08121616522670176,
) -> optax.GradientTransformation:
    return optax.chain(
        scale_by_nadam(beta1, beta2),
        optax.add_decayed_weights(weight_decay),
        optax.scale_by_learning_rate(learning_rate),
    )


submission = jax_submission(nadamw, warmup_factor=0.02, dropout_rate=0.1, rate_reaches_zero=True)
