"""Cautious AdamW (Liang et al., 2024) with warm-up and cosine decay, in JAX.

With gradient g and AdamW's direction u, for each parameter:

    mask = 1 where u g > 0, else 0
    weights -= rate (u mask / max(mean(mask), 1e-3) + weight_decay weights)
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from algoperf.algorithms import jax_submission


def masked(direction: jax.Array, g: jax.Array) -> jax.Array:
    mask = direction * g > 0
    return direction * mask / jnp.maximum(mask.mean(), 1e-3)


def cautious_adamw(
    learning_rate: float = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 0.07,
) -> optax.GradientTransformation:
    adam = optax.scale_by_adam(beta1, beta2, eps)

    def update(g: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        direction, state = adam.update(g, state)
        return jax.tree.map(masked, direction, g), state

    return optax.chain(
        optax.GradientTransformation(adam.init, update),
        optax.add_decayed_weights(weight_decay),
        optax.scale_by_learning_rate(learning_rate),
    )


submission = jax_submission(cautious_adamw)
