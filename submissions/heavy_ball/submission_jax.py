"""SGD with heavy-ball momentum (Polyak, 1964), with warm-up and linear decay, in JAX.

g = gradient + weight_decay weights
m = b1 m + g
weights -= rate m
"""

import optax

from algoperf.algorithms import jax_submission


def heavy_ball(
    learning_rate: float = 0.3, beta1: float = 0.9, weight_decay: float = 2e-6
) -> optax.GradientTransformation:
    return optax.chain(optax.add_decayed_weights(weight_decay), optax.sgd(learning_rate, beta1))


submission = jax_submission(heavy_ball, schedule="linear", decay_steps_factor=0.9, end_factor=0.01)
