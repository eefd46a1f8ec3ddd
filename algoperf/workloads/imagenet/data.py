"""Batches of cropped, augmented and normalised photographs."""

from collections.abc import Callable

import numpy as np

from algoperf.data import stream
from algoperf.data.store import Prepared
from algoperf.datasets import labelled_images
from algoperf.datasets.imagenet import listings, photos
from algoperf.definitions import Definition
from algoperf.errors import InputError
from algoperf.processes.pool import Pool
from algoperf.processes.system import cores_for_this_rank
from algoperf.workloads.base import WorkloadData
from algoperf.workloads.imagenet.crops import Cropping, cropped
from algoperf.workloads.images.base import check_data_settings
from algoperf.workloads.images.pixels import Normaliser

_PHOTOS_PER_JOB = 8


class _InMemory:
    def __init__(self, images: np.ndarray, labels: np.ndarray) -> None:
        self.images, self.labels = images, labels

    def photo(self, index: int) -> photos.DecodedPhoto:
        return photos.DecodedPhoto(self.images[index], int(self.labels[index]))

    def classes(self) -> int:
        return int(self.labels.max()) + 1


class Data(WorkloadData):
    """All decoders share each batch, so few batches need be under way, whatever their number."""

    def __init__(self, definition: Definition, prepared: Prepared) -> None:
        check_data_settings(definition)
        super().__init__(definition, prepared)
        in_memory = labelled_images.read(prepared.folder) if definition.scale == "mini" else {}
        self._splits: dict[str, _InMemory | listings.Listing] = {
            split: _InMemory(*in_memory[split])
            if in_memory
            else listings.read(prepared.companions.get(split, prepared.folder), split)
            for split in self.examples
        }
        classes = max(split.classes() for split in self._splits.values())
        if classes > definition.model.classes:
            raise InputError(
                f"{prepared.folder} has {classes:,} classes, but model.classes is "
                f"{definition.model.classes:,}. Raise it with --config=model.classes=N."
            )
        self._cropping = Cropping(*(definition.data[name] for name in Cropping._fields))
        self._normalise = Normaliser(definition, full_scale=255)
        self._pool = Pool.of_size(min(definition.data.decoders, cores_for_this_rank()))

    def load(self, split: str, rows: np.ndarray, seed: tuple[int, int] | None) -> stream.Batch:
        side, stored = self._cropping.crop_size, self._splits[split]
        if isinstance(stored, _InMemory) and self._cropping.leaves_whole(
            stored.images.shape[1], augments=bool(seed)
        ):
            targets = stored.labels[rows].astype(np.int64)
            return {"inputs": self._normalise(stored.images[rows]), "targets": targets}
        inputs = np.empty((len(rows), side, side, 3), np.float32)
        targets = np.empty(len(rows), np.int64)

        def fill(start: int) -> None:
            part = slice(start, start + _PHOTOS_PER_JOB)
            own = rows[part].tolist()
            wanted = [stored.photo(row) for row in own]
            # The last number keeps these apart from the seeds of the order and of mixup.
            seeds = [(*seed, row, 1) if seed else None for row in own]
            pixels, targets[part] = self._pool.call(cropped, wanted, self._cropping, seeds)
            self._normalise(pixels, out=inputs[part])

        self._pool.map(fill, range(0, len(rows), _PHOTOS_PER_JOB))
        return {"inputs": inputs, "targets": targets}

    def train_batches(
        self, batch_size: int, seed: int, shard: stream.Shard
    ) -> Callable[[int], stream.Batch]:
        if not (alpha := self.definition.data.mixup_alpha):
            return super().train_batches(batch_size, seed, shard)
        order = self.train_order(batch_size, seed)

        def batch(position: int) -> stream.Batch:
            # With the example before its first, a shard mixes just as the global batch would.
            rows = order[position]
            rows = np.concatenate([shard.of(np.roll(rows, 1))[:1], shard.of(rows)])
            weight = np.random.default_rng([seed, position, 0, 2]).beta(alpha, alpha)
            loaded = self.load("train", rows, (seed, position))
            return mixup(loaded, float(weight), self.definition.model.classes)

        return batch


def mixup(batch: stream.Batch, weight: float, classes: int) -> stream.Batch:
    """Each example but the first, mixed with the one before it. It overwrites the inputs."""
    inputs, labels = batch["inputs"], batch["targets"]
    for index in range(len(inputs) - 1):
        inputs[index] *= 1 - weight
        inputs[index] += weight * inputs[index + 1]
    one_hot = (labels[:, None] == np.arange(classes)).astype(np.float32)
    return {"inputs": inputs[:-1], "targets": weight * one_hot[1:] + (1 - weight) * one_hot[:-1]}
