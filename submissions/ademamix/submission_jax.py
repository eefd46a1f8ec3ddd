"""AdEMAMix (Pagliardini et al., 2024) with warm-up and cosine decay, in JAX.

With gradient g and Adam's bias-corrected moments M and V:

    slow = beta3 slow + (1 - beta3) g
    weights -= rate ((M + alpha slow) / (sqrt(V) + 1e-8) + weight_decay weights)

Over the workload's `step_hint`, alpha rises linearly from 0, and so does the slow average's
half-life, from that of beta1.
"""

import math
from typing import Any

import jax.numpy as jnp
import optax

from algoperf import spec
from algoperf.algorithms import jax_submission


def ademamix(
    workload: spec.Workload,
    learning_rate: float = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    beta3: float = 0.9999,
    alpha: float = 5.0,
    weight_decay: float = 0.07,
) -> optax.GradientTransformation:
    def progress(steps_taken: Any) -> Any:
        return jnp.minimum(1, (steps_taken + 1) / workload.step_hint)

    def slow_beta(steps_taken: Any) -> Any:
        share = progress(steps_taken)
        return jnp.exp(1 / ((1 - share) / math.log(beta1) + share / math.log(beta3)))

    return optax.contrib.ademamix(
        learning_rate,
        beta1,
        beta2,
        slow_beta,
        lambda steps_taken: alpha * progress(steps_taken),
        weight_decay=weight_decay,
    )


submission = jax_submission(ademamix)
