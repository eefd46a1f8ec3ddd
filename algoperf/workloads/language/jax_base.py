"""The loss on tokens, in JAX."""

import jax
import jax.numpy as jnp
from jax import Array

from algoperf.workloads import jax_base


class JaxLanguage(jax_base.JaxWorkload):
    def loss_fn(
        self,
        label_batch: Array,
        logits_batch: Array,
        mask_batch: Array | None = None,
        label_smoothing: float | Array = 0.0,
    ) -> dict[str, Array]:
        """It counts tokens as its examples."""
        if logits_batch.shape[:-1] != label_batch.shape:
            raise ValueError(f"Logits {logits_batch.shape} do not fit labels {label_batch.shape}")
        # This avoids one-hot targets, which would be as large as the logits.
        chosen = jnp.take_along_axis(logits_batch, label_batch[..., None], axis=-1)[..., 0]
        expected = (1 - label_smoothing) * chosen + label_smoothing * logits_batch.mean(axis=-1)
        losses = jax.nn.logsumexp(logits_batch, axis=-1) - expected
        mask = jnp.ones_like(losses) if mask_batch is None else mask_batch
        return jax_base.masked_sum(losses, mask)
