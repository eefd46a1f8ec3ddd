"""What the conformance checks need to know about FineWeb-Edu."""

import numpy as np

from algoperf.data.stream import Batch
from algoperf.workloads import recipe
from algoperf.workloads.traits import Traits


def token_sequences(framework: str, training: bool) -> Batch:
    tokens, weights = recipe.integers("tokens", (2, 17), 0, 50_257), np.ones((2, 16), np.float32)
    weights[1, 11:] = 0
    return {"inputs": tokens[:, :-1], "targets": tokens[:, 1:], "weights": weights}


TRAITS = Traits(token_sequences, has_dropout=False)
