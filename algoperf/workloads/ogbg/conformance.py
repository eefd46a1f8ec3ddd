"""What the conformance checks need to know about OGBG."""

import numpy as np

from algoperf.data.stream import Batch
from algoperf.datasets.ogbg.layout import UNKNOWN, Molecule, Molecules
from algoperf.workloads import recipe
from algoperf.workloads.ogbg import batching
from algoperf.workloads.traits import Traits


def molecules(framework: str, training: bool) -> Batch:
    def molecule(index: int, atoms: int, bonds: int) -> Molecule:
        labels = recipe.integers(f"labels_{index}", (128,), 0, 3)
        return Molecule(
            recipe.integers(f"node_feat_{index}", (atoms, 9), 0, 6),
            recipe.integers(f"edge_feat_{index}", (bonds, 3), 0, 4),
            recipe.integers(f"edge_index_{index}", (bonds, 2), 0, atoms),
            np.where(labels == 2, UNKNOWN, labels),
        )

    three = Molecules.of([molecule(0, 5, 4), molecule(1, 9, 10), molecule(2, 3, 2)])
    return batching.collate(three, [np.arange(3)], batching.Room(4, 4 * 26, 4 * 56), 128)


TRAITS = Traits(
    molecules, has_dropout=True, outputs=lambda logits, batch: logits[batch["weights"].any(axis=1)]
)
