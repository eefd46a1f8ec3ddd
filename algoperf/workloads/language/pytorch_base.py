"""The loss on tokens, in PyTorch."""

import torch
from torch import Tensor
from torch.nn import functional

from algoperf.workloads import pytorch_base


class PytorchLanguage(pytorch_base.PytorchWorkload):
    def loss_fn(
        self,
        label_batch: Tensor,
        logits_batch: Tensor,
        mask_batch: Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, Tensor]:
        """It counts tokens as its examples."""
        if logits_batch.shape[:-1] != label_batch.shape:
            raise ValueError(f"Logits {logits_batch.shape} do not fit labels {label_batch.shape}")
        losses = functional.cross_entropy(
            logits_batch.reshape(-1, logits_batch.shape[-1]),
            label_batch.reshape(-1).long(),
            reduction="none",
            label_smoothing=label_smoothing,
        ).view(label_batch.shape)
        mask = torch.ones_like(losses) if mask_batch is None else mask_batch
        return pytorch_base.masked_sum(losses, mask)
