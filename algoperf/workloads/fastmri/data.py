"""Batches of undersampled slices, and what they should look like."""

import copy
import functools
from collections.abc import Callable, Iterable

import numpy as np

from algoperf.data import stream
from algoperf.data.store import Prepared
from algoperf.datasets.fastmri import kspace, layout
from algoperf.definitions import Definition
from algoperf.errors import InputError
from algoperf.workloads.base import EvalBatch, WorkloadData
from algoperf.workloads.fastmri import ssim
from algoperf.workloads.model_settings import require_all


class Data(WorkloadData):
    def __init__(self, definition: Definition, prepared: Prepared) -> None:
        super().__init__(definition, prepared)
        splits = layout.read(prepared.folder)
        self._slices = {
            split: [(volume, index) for volume in volumes for index in range(volume.slices)]
            for split, volumes in splits.items()
        }
        _check(definition, min(splits["train"][0].shape))
        self._eval_seed = 0
        self._read: Callable[[layout.Volume, int], tuple[np.ndarray, ...]] = layout.Volume.read
        self._example = self._make_example
        if definition.scale != "full":
            whole = functools.cache(lambda volume: volume.read(slice(None)))
            self._read = lambda volume, index: tuple(array[index] for array in whole(volume))
            self._example = functools.lru_cache(sum(self.examples.values()))(self._make_example)

    def load(self, split: str, rows: np.ndarray, seed: tuple[int, int] | None) -> stream.Batch:
        # The position in the stream has no say: a slice keeps its mask from epoch to epoch.
        mask_seed = seed[0] if seed else self._eval_seed
        examples = [self._example(split, row, mask_seed) for row in rows.tolist()]
        return {name: np.stack([example[name] for example in examples]) for name in examples[0]}

    def _make_example(self, split: str, row: int, seed: int) -> dict[str, np.ndarray]:
        volume, index = self._slices[split][row]
        measured, target = self._read(volume, index)
        width, config = measured.shape[1], self.definition.data
        if split == "train":
            draws = np.random.default_rng([seed, row, 1]).random((width,), np.float32)
        else:
            draws = kspace.eval_draws(width)
        mask = kspace.column_mask(draws, config.center_fraction, config.acceleration)
        try:
            example = kspace.example(measured, target, mask)
        except ValueError as error:
            raise InputError(f"{volume.path}, slice {index}: {error}. {layout.HINT}") from None
        return example | {"volume_max": np.array(volume.maximum, np.float32)}

    def train_batches(
        self, batch_size: int, seed: int, shard: stream.Shard
    ) -> Callable[[int], stream.Batch]:
        if self.definition.scale != "full":
            # Examples are made now, off the clock. They would take a fifth of a small model's step.
            self.load("train", np.arange(self.examples["train"]), (seed, 0))
        return super().train_batches(batch_size, seed, shard)

    def eval_batches(
        self, split: str, batch_size: int, seed: int, shard: stream.Shard
    ) -> Iterable[Callable[[], EvalBatch]]:
        seeded = copy.copy(self)
        seeded._eval_seed = seed
        return WorkloadData.eval_batches(seeded, split, batch_size, seed, shard)


def _check(definition: Definition, side: int) -> None:
    config = definition.data
    require_all(
        {
            "data.acceleration must be at least 1": config.acceleration >= 1,
            "data.center_fraction must be above 0 and below 1": 0 < config.center_fraction < 1,
            f"model.levels is too high for slices of {side} pixels a side": (
                side >= max(ssim.WINDOW, 2 ** (definition.model.levels + 1))
            ),
        }
    )
