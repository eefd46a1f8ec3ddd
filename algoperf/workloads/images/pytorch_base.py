"""The batches and the loss of the image classifiers, in PyTorch."""

import numpy as np
from torch import Tensor

from algoperf.data import stream
from algoperf.workloads import pytorch_base
from algoperf.workloads.images.base import ImageClassification


class PytorchImages(ImageClassification, pytorch_base.PytorchWorkload):
    def lay_out(self, batch: stream.Batch) -> stream.Batch:
        targets = batch["targets"]
        return {
            "inputs": np.ascontiguousarray(np.moveaxis(batch["inputs"], -1, 1)),
            "targets": targets.astype(np.int64) if targets.ndim == 1 else targets,
        }

    def loss_fn(
        self,
        label_batch: Tensor,
        logits_batch: Tensor,
        mask_batch: Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, Tensor]:
        """Labels are integers, or a row of probabilities each."""
        return pytorch_base.softmax_cross_entropy(
            label_batch, logits_batch, mask_batch, label_smoothing
        )
