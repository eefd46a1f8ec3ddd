"""What the conformance checks need to know about WMT."""

import numpy as np

from algoperf.data.stream import Batch
from algoperf.workloads import recipe
from algoperf.workloads.traits import Traits


def sentence_pairs(framework: str, training: bool) -> Batch:
    """In training, the first two pairs share a row."""
    rows = [[0, 1], [2]] if training else [[0], [1], [2]]
    batch = {}
    for side, name, lengths in (("inputs", "source", (5, 4, 7)), ("targets", "target", (4, 6, 9))):
        cells = np.zeros((3, len(rows), 12), np.int64)
        for row, pairs in enumerate(rows):
            start = 0
            for segment, pair in enumerate(pairs, 1):
                size = lengths[pair]
                tokens = [*recipe.integers(f"{name}_{pair}", (size - 1,), 3, 32_000), 2]
                cells[:, row, start : start + size] = tokens, range(size), [segment] * size
                start += size
        batch[side] = cells[0]
        if training:
            batch[f"{side}_position"], batch[f"{side}_segmentation"] = cells[1:]
    return batch | {"weights": (batch["targets"] > 0).astype(np.int64)}


TRAITS = Traits(
    sentence_pairs,
    has_dropout=True,
    outputs=lambda logits, batch: logits[batch["targets"] > 0],
    jax_spread={"*.in_proj.weight": 1 / 32, "*.kv_proj.weight": 1 / 32},
)
