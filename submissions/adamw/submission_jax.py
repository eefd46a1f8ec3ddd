"""AdamW (Loshchilov and Hutter, 2019) with warm-up and cosine decay, in JAX."""

import optax

from algoperf.algorithms import jax_submission

submission = jax_submission(optax.adamw, learning_rate=1e-3, weight_decay=0.07)
