"""What fastMRI has in both frameworks: settings, the loss and the metrics."""

import abc
import math
from collections.abc import Mapping, Sequence

import numpy as np

from algoperf import spec
from algoperf.data import stream
from algoperf.definitions import Definition
from algoperf.workloads.base import DefinedWorkload, EvalBatch
from algoperf.workloads.fastmri.ssim import ssim
from algoperf.workloads.images.base import require_all, setting

INSTANCE_NORM_EPSILON = 1e-5
LAYER_NORM_EPSILON = 1e-6
LEAKY_SLOPE = 0.2


class Reconstruction(DefinedWorkload):
    num_channels = setting("model", "width")
    num_pool_layers = setting("model", "levels")
    use_tanh = setting("model", "use_tanh")
    use_layer_norm = setting("model", "use_layer_norm")
    center_fractions = property(lambda self: (self.definition.data.center_fraction,))
    accelerations = property(lambda self: (self.definition.data.acceleration,))

    def __init__(self, definition: Definition) -> None:
        require_all({"model.levels must be above 0": definition.model.levels > 0})
        super().__init__(definition)

    def lay_out(self, batch: stream.Batch) -> stream.Batch:
        return batch

    def loss_fn(
        self,
        label_batch: spec.Tensor,
        logits_batch: spec.Tensor,
        mask_batch: spec.Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, spec.Tensor]:
        """The mean absolute error of each slice. It ignores label smoothing."""
        losses = abs(logits_batch - label_batch).reshape(len(label_batch), -1).mean(1)
        if mask_batch is not None:
            losses = losses * mask_batch
        count = self.count(losses) if mask_batch is None else mask_batch.sum()
        return {"summed": losses.sum(), "n_valid_examples": count, "per_example": losses}

    @abc.abstractmethod
    def count(self, rows: spec.Tensor) -> spec.Tensor:
        """Their number, as a scalar on their device."""

    def eval_outputs(
        self,
        params: spec.ParameterContainer,
        model_state: spec.ModelAuxiliaryState,
        batch: Mapping[str, spec.Tensor],
        rng: spec.RandomState,
    ) -> dict[str, spec.Tensor]:
        outputs = super().eval_outputs(params, model_state, batch, rng)
        return {"ssim": ssim(outputs["logits"], batch), "loss": outputs["loss"]}

    def tally(self, outputs: dict[str, np.ndarray], batch: EvalBatch) -> dict[str, list[float]]:
        return {name: outputs[name][: batch.real].tolist() for name in ("ssim", "loss")}

    def summarize(self, tallies: Sequence[dict[str, list[float]]]) -> dict[str, float]:
        values = {name: [x for tally in tallies for x in tally[name]] for name in tallies[0]}
        return {name: math.fsum(each) / len(each) for name, each in values.items()}
