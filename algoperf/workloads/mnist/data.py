"""Batches of normalised digits."""

import numpy as np

from algoperf.data import stream
from algoperf.data.store import Prepared
from algoperf.datasets import labelled_images
from algoperf.datasets.mnist import reference
from algoperf.definitions import Definition
from algoperf.workloads.base import WorkloadData


class Data(WorkloadData):
    def __init__(self, definition: Definition, prepared: Prepared) -> None:
        super().__init__(definition, prepared)
        levels = np.arange(256, dtype=np.float32) / definition.data.pixel_divisor
        levels = (levels - definition.train_mean) / definition.train_stddev
        splits = (reference if prepared.by_reference else labelled_images).read(prepared.folder)
        self._splits = {name: (levels[images], labels) for name, (images, labels) in splits.items()}

    def load(self, split: str, rows: np.ndarray, seed: tuple[int, int] | None) -> stream.Batch:
        images, labels = self._splits[split]
        return {"inputs": images.take(rows, axis=0), "targets": labels.take(rows)}
