"""The batches and the loss of the image classifiers, in PyTorch."""

import numpy as np

from algoperf.data import stream
from algoperf.workloads import pytorch_base
from algoperf.workloads.images.base import ImageClassification


class PytorchImages(ImageClassification, pytorch_base.PytorchWorkload):
    loss_fn = staticmethod(pytorch_base.softmax_cross_entropy)

    def lay_out(self, batch: stream.Batch) -> stream.Batch:
        targets = batch["targets"]
        return {
            "inputs": np.ascontiguousarray(np.moveaxis(batch["inputs"], -1, 1)),
            "targets": targets.astype(np.int64) if targets.ndim == 1 else targets,
        }
