"""Lion (Chen et al., 2023) with warm-up and cosine decay, in JAX.

With gradient g:

    weights -= rate (sign(b1 m + (1 - b1) g) + weight_decay weights)
    m = b2 m + (1 - b2) g
"""

import optax

from algoperf.algorithms import jax_submission

submission = jax_submission(optax.lion, learning_rate=2e-4, weight_decay=0.35)
