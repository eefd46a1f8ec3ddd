"""The loss on tokens, for both frameworks."""

from algoperf import spec
from algoperf.workloads.base import DefinedWorkload


class TokenPrediction(DefinedWorkload):
    def loss_fn(
        self,
        label_batch: spec.Tensor,
        logits_batch: spec.Tensor,
        mask_batch: spec.Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, spec.Tensor]:
        """It counts tokens as its examples."""
        if logits_batch.shape[:-1] != label_batch.shape:
            raise ValueError(f"Logits {logits_batch.shape} do not fit labels {label_batch.shape}")
        losses = self.token_losses(label_batch, logits_batch, label_smoothing)
        mask = self.arrays.ones_like(losses) if mask_batch is None else mask_batch
        return self.masked_sum(losses, mask)
