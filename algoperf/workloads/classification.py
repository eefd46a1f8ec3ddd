"""Accuracy and loss over a split, for one label an example."""

import math
from collections.abc import Sequence

import numpy as np

from algoperf.workloads.base import DefinedWorkload, EvalBatch


class Classification(DefinedWorkload):
    def tally(self, outputs: dict[str, np.ndarray], batch: EvalBatch) -> tuple[int, float, int]:
        logits, targets = outputs["logits"][: batch.real], batch.batch["targets"][: batch.real]
        # The argmax of NaN is class 0, which must not pass for a prediction.
        correct = (logits.argmax(axis=-1) == targets) & ~np.isnan(logits).any(axis=-1)
        loss = outputs["loss"][: batch.real].sum(dtype=np.float64)
        return int(correct.sum()), float(loss), batch.real

    def summarize(self, tallies: Sequence[tuple[int, float, int]]) -> dict[str, float]:
        correct, loss, count = (math.fsum(column) for column in zip(*tallies, strict=True))
        return {"accuracy": correct / count, "loss": loss / count}
