"""Muon (Jordan et al., 2024) with AdamW, warm-up and cosine decay, in JAX.

For a hidden layer's weights as an r x c matrix, with gradient g:

    m = momentum m + (1 - momentum) g
    u = five Newton-Schulz steps towards orthogonality, from (1 - momentum) g + momentum m
    weights -= rate (0.2 sqrt(max(r, c)) u + weight_decay weights)

That factor (Liu et al., 2025) gives the update AdamW's size, so one rate and one weight decay
serve both. AdamW trains embeddings, the output layer, biases and scales.

`optax.contrib.muon` differs from the authors' rule: it corrects the momentum's bias, and gives the
other parameters to NAdamW.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from algoperf.algorithms import ParameterInfo, jax_submission


def orthogonalise(matrix: jax.Array) -> jax.Array:
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    x = matrix / jnp.maximum(jnp.linalg.norm(matrix), 1e-7)
    x = x if jax.default_backend() == "cpu" else x.astype(jnp.bfloat16)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return x.astype(matrix.dtype)


def muon_with_adamw(
    param_info: Any,
    learning_rate: float = 2e-3,
    momentum: float = 0.95,
    beta1: float = 0.9,
    beta2: float = 0.999,
    weight_decay: float = 0.07,
) -> optax.GradientTransformation:
    def direction(info: ParameterInfo, look_ahead: Any) -> Any:
        if not info.is_hidden_matrix:
            return look_ahead
        u = orthogonalise(look_ahead.reshape(info.matrix_shape))
        return 0.2 * max(u.shape) ** 0.5 * u.reshape(info.shape)

    muon = optax.chain(
        optax.trace(momentum, nesterov=True),
        optax.scale(1 - momentum),
        optax.stateless(lambda updates, _: jax.tree.map(direction, param_info, updates)),
    )
    return optax.chain(
        optax.partition(
            {True: muon, False: optax.scale_by_adam(beta1, beta2)},
            jax.tree.map(lambda info: info.is_hidden_matrix, param_info),
        ),
        optax.add_decayed_weights(weight_decay),
        optax.scale_by_learning_rate(learning_rate),
    )


submission = jax_submission(muon_with_adamw)
