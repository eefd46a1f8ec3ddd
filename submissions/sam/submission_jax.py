"""Sharpness-aware minimisation (Foret et al., 2021) over AdamW, with cosine decay, in JAX.

With gradient g, AdamW steps from the weights along the gradient at weights + rho g / |g|, on the
same batch with the same dropout. Only the first pass updates BatchNorm's statistics.
"""

import optax

from algoperf.algorithms import jax_submission


def sam(
    learning_rate: float = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    weight_decay: float = 0.05,
    rho: float = 0.02,
) -> optax.GradientTransformation:
    adamw = optax.adamw(learning_rate, beta1, beta2, weight_decay=weight_decay)
    ascent = optax.chain(optax.contrib.normalize(), optax.sgd(rho))
    return optax.contrib.sam(adamw, ascent, opaque_mode=True)


submission = jax_submission(sam)
