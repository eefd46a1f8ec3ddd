"""A user's workload, as far as it is the same in both frameworks."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from algoperf import spec
from algoperf.data import stream
from algoperf.definitions import Definition
from algoperf.errors import InputError, require_choice, suggest
from algoperf.workloads.base import DefinedWorkload, EvalBatch
from algoperf.workloads.own import data
from algoperf.workloads.own.source import accepted, source_of


class _Tally(NamedTuple):
    loss: float
    examples: int
    outputs_and_targets: Any


class OwnWorkload(DefinedWorkload):
    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        self.source = source_of(definition)
        self._smooths = bool(accepted(self.source.loss, label_smoothing=None))

    def lay_out(self, batch: stream.Batch) -> stream.Batch:
        return batch

    def per_example_loss(self, targets: Any, outputs: Any, label_smoothing: float) -> spec.Tensor:
        extra = {"label_smoothing": label_smoothing} if self._smooths else {}
        losses = self.source.loss(outputs, targets, **extra)
        if not losses.ndim:
            raise InputError(
                f"{self.source.path}: loss must return a value for each example, not their mean "
                'or sum. In PyTorch, pass reduction="none".'
            )
        return losses if losses.ndim == 1 else losses.reshape(len(losses), -1).mean(1)

    def output_layer(self, layers: Sequence[str]) -> str:
        """The one that the definition names, or else the last."""
        if named := self.definition.output_layer:
            require_choice("output_layer", named, layers)
        return named or layers[-1]

    def tally(self, outputs: dict[str, Any], batch: EvalBatch) -> _Tally:
        loss = float(outputs["loss"][: batch.real].sum(dtype=np.float64))
        pair = (outputs["logits"], batch.batch["targets"]) if self.source.metrics else ()
        return _Tally(loss, batch.real, data.first_rows(pair, batch.real))

    def summarize(self, tallies: Sequence[_Tally]) -> dict[str, float]:
        losses, counts, pairs = zip(*tallies, strict=True)
        metrics = {"loss": math.fsum(losses) / sum(counts)}
        if self.source.metrics:
            own = self.source.metrics(*data.join(pairs))
            metrics |= {name: float(value) for name, value in own.items()}
        if (name := self.target_metric_name) not in metrics:
            raise InputError(
                f"{self.source.path}: metrics() gives no {name!r}, which is the definition's "
                f"target_metric_name. {suggest(name, metrics)}"
            )
        return metrics
