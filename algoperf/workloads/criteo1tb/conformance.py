"""What the conformance checks need to know about Criteo."""

import numpy as np

from algoperf.data.stream import Batch
from algoperf.workloads import recipe
from algoperf.workloads.traits import Traits


def clicks(framework: str, training: bool) -> Batch:
    numbers = 2 * (recipe.uniform("dense", (8, 13)) + 1)
    ids = recipe.integers("categorical", (8, 26), 0, 40_000_000)
    return {
        "inputs": np.hstack([numbers, ids.astype(np.float32)]),
        "targets": recipe.integers("targets", (8,), 0, 2).astype(np.float32),
        "weights": np.array([1] * 7 + [0], np.float32),
    }


TRAITS = Traits(clicks, has_dropout=True, figure_overrides={"model.vocab_size": 65_536})
