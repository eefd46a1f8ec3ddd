"""Batches of the full-size shapes. A bundled workload's are generated, and need no data set."""

from pathlib import Path

import numpy as np

from algoperf import workloads
from algoperf.data import store, stream
from algoperf.datasets.ogbg.layout import EDGE_FEATURES, NODE_FEATURES, Molecule, Molecules
from algoperf.definitions import Definition
from algoperf.engines.base import map_leaves
from algoperf.errors import InputError
from algoperf.workloads import recipe
from algoperf.workloads.base import DefinedWorkload
from algoperf.workloads.ogbg import batching

# With one example, a user's BatchNorm may have nothing to normalise.
_FEWEST_OWN_EXAMPLES = 2
_FASTMRI_SIDE = 320
_RANGES_OF_LABELS = ("model.vocab_size", "model.classes")


class Batches:
    def __init__(self, workload: DefinedWorkload) -> None:
        self._workload, self._definition = workload, workload.definition
        self._own_data, self.least_size = None, 1
        if "source" in self._definition:  # Only its data set tells what the model takes.
            prepared = workloads.find_data(self._definition, store.Locations(Path()))
            self._own_data = workloads.open_data(self._definition, prepared)
            self.least_size = min(_FEWEST_OWN_EXAMPLES, self._definition.batch_size)

    def of_size(self, size: int) -> stream.Batch:
        definition = self._definition
        if self._own_data:
            return self._workload.lay_out(self._own_data.train_batches(size, 0, stream.Shard())(0))
        if definition.base_name == "ogbg":
            return self._workload.lay_out(_molecules(definition, size))
        lengths = full_lengths(definition)

        def enlarged(array: np.ndarray) -> np.ndarray:
            # The first example is the one that has its full length.
            axes = (np.arange(lengths.get(n) or n) % n for n in array.shape[1:])
            return array[np.ix_(np.zeros(size, int), *axes)]

        return map_leaves(enlarged, self._sample())

    def cheapest(self) -> stream.Batch:
        """A batch whose pass takes as little time as it can. The parameters are the same."""
        if self._own_data or self._definition.base_name == "ogbg":
            return self.of_size(self.least_size)
        return map_leaves(lambda array: array[:1].copy(), self._sample())

    def _sample(self) -> stream.Batch:
        sample = workloads.traits_of(self._definition).batch
        assert sample
        return sample(self._workload.framework, True)


def require_generated_labels(definition: Definition) -> None:
    """Criteo hashes its ids into a table of any size, and a user's workload has its own data."""
    if "source" in definition or definition.base_name == "criteo1tb":
        return
    for field in dict(definition.overrides).keys() & _RANGES_OF_LABELS:
        raise InputError(
            f"The generated batches of {definition.name} have the official {field}. Leave it as "
            "it is."
        )


def full_lengths(definition: Definition) -> dict[int, int]:
    """Maps the lengths in the workload's conformance batch to those of its real batches."""
    data, model = definition.data, definition.model
    match definition.base_name:
        case "fastmri":
            return {64: _FASTMRI_SIDE, 48: _FASTMRI_SIDE}
        case "finewebedu_lm":
            return {16: model.length}
        case "wmt":
            return {12: model.length}
        case "imagenet_resnet" | "imagenet_vit":
            return {64: data.crop_size}
        case "cifar":
            return {32: data.crop_size}
        case "librispeech_conformer" | "librispeech_deepspeech":
            return {16_000: data.input_length, 8: data.target_length}
    return {}


def _molecules(definition: Definition, size: int) -> stream.Batch:
    atoms, bonds = definition.data.nodes_per_graph, definition.data.edges_per_graph // 2
    tasks = definition.model.num_outputs
    molecule = Molecule(
        recipe.integers("atoms", (atoms, NODE_FEATURES), 0, 6),
        recipe.integers("bonds", (bonds, EDGE_FEATURES), 0, 4),
        recipe.integers("ends", (bonds, 2), 0, atoms),
        recipe.integers("labels", (tasks,), 0, 2),
    )
    room = batching.Room(size, size * atoms, size * 2 * bonds)
    return batching.collate(Molecules.of([molecule]), [np.zeros(size, int)], room, tasks)
