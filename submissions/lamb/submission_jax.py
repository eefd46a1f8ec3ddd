"""LAMB (You et al., 2020) with warm-up and cosine decay, in JAX.

For each parameter, with Adam's bias-corrected moments m and v:

    u = m / (sqrt(v) + eps) + weight_decay weights
    weights -= rate u |weights| / |u|        (the ratio is 1 if either norm is 0)
"""

import optax

from algoperf.algorithms import jax_submission

submission = jax_submission(optax.lamb, learning_rate=3e-3, weight_decay=0.03)
