"""Batches of shifted, flipped and normalised images."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from algoperf.data import stream
from algoperf.data.store import Prepared
from algoperf.datasets import labelled_images
from algoperf.datasets.cifar import raw_files, reference
from algoperf.definitions import Definition
from algoperf.workloads.base import WorkloadData
from algoperf.workloads.images.base import check_data_settings
from algoperf.workloads.images.pixels import Normaliser
from algoperf.workloads.model_settings import require_all


class Data(WorkloadData):
    def __init__(self, definition: Definition, prepared: Prepared) -> None:
        check_data_settings(definition)
        super().__init__(definition, prepared)
        self._normalise = Normaliser(definition, full_scale=1)
        source = reference if prepared.by_reference else labelled_images
        self._splits = source.read(prepared.folder)
        side, classes = self._splits["train"][0].shape[1], raw_files.CLASSES
        require_all(
            {
                f"data.crop_size must be {side}": definition.data.crop_size == side,
                f"model.classes must be at least {classes}": definition.model.classes >= classes,
            }
        )

    def load(self, split: str, rows: np.ndarray, seed: tuple[int, int] | None) -> stream.Batch:
        images, labels = self._splits[split]
        return {"inputs": self._normalise(images[rows]), "targets": labels[rows]}

    def train_batches(
        self, batch_size: int, seed: int, shard: stream.Shard
    ) -> Callable[[int], stream.Batch]:
        order, config = self.train_order(batch_size, seed), self.definition.data
        images, labels = self._splits["train"]
        margin, offsets = config.padding_size, 2 * config.padding_size + 1
        choices = (offsets, offsets, 2 if config.flip else 1)

        def batch(position: int) -> stream.Batch:
            # Drawing for the global batch at once is far quicker than example by example.
            draws = np.random.default_rng([seed, position, 1]).integers(
                choices, size=(batch_size, 3)
            )
            rows, (top, left, flips) = shard.of(order[position]), shard.of(draws).T
            padded = np.pad(images[rows], [(0, 0), (margin, margin), (margin, margin), (0, 0)])
            windows = sliding_window_view(padded, images.shape[1:], axis=(1, 2, 3))
            crops = windows[np.arange(len(rows)), top, left, 0]
            crops[flips == 1] = crops[flips == 1, :, ::-1]
            return {"inputs": self._normalise(crops), "targets": labels[rows]}

        return batch
