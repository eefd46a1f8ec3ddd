"""Batches of molecules. Limits apply to each device's shard, so batches follow the device count."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from algoperf.data import stream, tfds
from algoperf.data.store import Prepared
from algoperf.datasets.ogbg import layout, reference
from algoperf.definitions import Definition
from algoperf.errors import InputError
from algoperf.workloads.base import EvalBatch, WorkloadData
from algoperf.workloads.ogbg import batching

_TRAIN_FILES = 8
_PUBLISHED_EVAL_SHARDS, _PUBLISHED_EVAL_SHARD_SIZE = 8, 4096
_LEAST_DEVIATION = 0.5  # Or a rare value, such as a charge, would dwarf all others.


class Data(WorkloadData):
    def __init__(self, definition: Definition, prepared: Prepared) -> None:
        super().__init__(definition, prepared)
        source = reference if prepared.by_reference else layout
        self._molecules, splits = source.read(prepared.folder)
        if definition.data.get("standardise_atoms"):
            # A stored run's definition may name no splits. It goes on as it began, with all.
            names = definition.data.get("standardise_on", splits)
            graphs = np.concatenate([splits[name] for name in names])
            _standardise(self._molecules, graphs)
        self._splits = {split: splits[split][:count] for split, count in self.examples.items()}
        if (tasks := self._molecules.labels.shape[1]) > definition.model.num_outputs:
            raise InputError(
                f"{prepared.folder} has {tasks} labels a molecule, but the model has "
                f"{definition.model.num_outputs} outputs. Add --config=model.num_outputs={tasks}."
            )
        if min(definition.data.nodes_per_graph, definition.data.edges_per_graph) < 1:
            raise InputError("data.nodes_per_graph and data.edges_per_graph must be above 0.")
        if definition.data.published_eval_subset:
            for split in ("validation", "test"):
                shards = self._pack(self._splits[split], _PUBLISHED_EVAL_SHARD_SIZE)
                self._splits[split] = np.concatenate(shards[:_PUBLISHED_EVAL_SHARDS])

    def load(self, split: str, rows: np.ndarray, seed: tuple[int, int] | None) -> stream.Batch:
        graphs = self._splits[split][rows]
        return self._collate([graphs], self._size_for_all(graphs))

    def train_batches(
        self, batch_size: int, seed: int, shard: stream.Shard
    ) -> Callable[[int], stream.Batch]:
        devices = shard.world_size * shard.devices
        size, least = batch_size // devices, self._size_for_each(self._splits["train"])
        if size < least:
            raise InputError(
                f"The largest training molecule needs a batch of {least} on each device, but it "
                f"is {size} (at {self.definition.scale} scale). Raise get_batch_size."
            )
        order = functools.partial(self._epoch_order, seed)
        shards = batching.ShardStream(self._molecules, order, self._room(size))

        def batch(position: int) -> stream.Batch:
            first = position * devices + shard.rank * shard.devices
            return self._collate([shards[first + index] for index in range(shard.devices)], size)

        return batch

    def eval_batches(
        self, split: str, batch_size: int, seed: int, shard: stream.Shard
    ) -> Iterator[Callable[[], EvalBatch]]:
        devices = shard.world_size * shard.devices
        samples = self._splits | {"train": self._train_sample(seed)}
        # One size for all splits, so that JAX compiles once. Little data is not padded to the
        # official size, at which an eval takes gigabytes.
        enough = max(map(self._size_for_all, samples.values()))
        size = math.ceil(min(batch_size, enough) / devices)
        size = max(size, *map(self._size_for_each, samples.values()))
        shards = self._pack(samples[split], size)
        shards += [shards[0][:0]] * (-len(shards) % devices)

        def job(own: list[np.ndarray]) -> EvalBatch:
            return EvalBatch(self._collate(own, size), sum(map(len, own)))

        for first in range(shard.rank * shard.devices, len(shards), devices):
            yield functools.partial(job, shards[first : first + shard.devices])

    def _train_sample(self, seed: int) -> np.ndarray:
        graphs = self._splits["train"]
        count = min(len(graphs), self.definition.num_eval_train_examples)
        return np.sort(np.random.default_rng(seed).choice(graphs, count, replace=False))

    def _epoch_order(self, seed: int, epoch: int) -> np.ndarray:
        """The benchmark reads its files in turns, in a shuffled order, into a shuffle buffer."""
        generator, graphs = np.random.default_rng([seed, epoch]), self._splits["train"]
        files = np.array_split(graphs, _TRAIN_FILES)
        files = [files[index] for index in generator.permutation(_TRAIN_FILES)]
        as_read = np.concatenate(files)[tfds.reading_order([len(file) for file in files])]
        return as_read[stream.shuffled(len(graphs), self.definition.data.shuffle_buffer, generator)]

    def _room(self, size: int) -> batching.Room:
        data = self.definition.data
        return batching.Room(size, size * data.nodes_per_graph, size * data.edges_per_graph)

    def _size_for_each(self, graphs: np.ndarray) -> int:
        return self._size_for(graphs, np.max)

    def _size_for_all(self, graphs: np.ndarray) -> int:
        return max(len(graphs), self._size_for(graphs, np.sum))

    def _size_for(self, graphs: np.ndarray, combine: Callable[[np.ndarray], np.integer]) -> int:
        unit = self._room(1)
        nodes = int(combine(self._molecules.atom_counts[graphs]))
        edges = 2 * int(combine(self._molecules.bond_counts[graphs]))
        return math.ceil(max(nodes / unit.nodes, edges / unit.edges))

    def _pack(self, graphs: np.ndarray, size: int) -> list[np.ndarray]:
        return batching.pack(self._molecules, graphs, self._room(size))

    def _collate(self, shards: Sequence[np.ndarray], size: int) -> stream.Batch:
        tasks = self.definition.model.num_outputs
        return batching.collate(self._molecules, shards, self._room(size), tasks)


def _standardise(molecules: layout.Molecules, graphs: np.ndarray) -> None:
    """Standardises all atoms by the statistics of those in `graphs`."""
    is_counted = np.isin(np.arange(len(molecules.atom_counts)), graphs)
    counted = molecules.atoms[np.repeat(is_counted, molecules.atom_counts)]
    deviations = np.maximum(counted.std(axis=0), _LEAST_DEVIATION)
    molecules.atoms = ((molecules.atoms - counted.mean(axis=0)) / deviations).astype(np.float32)
