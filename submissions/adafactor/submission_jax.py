"""Adafactor (Shazeer and Stern, 2018) with momentum, warm-up and cosine decay, in JAX.

At step t, from 1, with gradient g and b2 = 1 - t^-0.8:

    v = b2 v + (1 - b2) (g^2 + 1e-30)
    u = g / sqrt(v),  scaled down to a root mean square of at most 1
    m = b1 m + (1 - b1) rate u
    weights -= m + rate weight_decay weights

Where the two longest axes both have `min_factored_size`, v is kept only as its means along each,
and is their product over its mean along both. The rate is absolute, to suit the benchmark's search
space; `relative` multiplies u by the weights' root mean square (at least 1e-3), as in the paper.
"""

import optax

from algoperf.algorithms import jax_submission


def adafactor(
    learning_rate: float = 1e-3,
    beta1: float = 0.9,
    weight_decay: float = 0.03,
    relative: bool = False,
    min_factored_size: int = 128,
) -> optax.GradientTransformation:
    return optax.adafactor(
        learning_rate,
        min_dim_size_to_factor=min_factored_size,
        multiply_by_parameter_scale=relative,
        momentum=beta1,
        weight_decay_rate=learning_rate * weight_decay,  # optax would not apply the rate.
    )


submission = jax_submission(adafactor)
