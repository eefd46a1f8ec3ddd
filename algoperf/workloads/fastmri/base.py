"""What fastMRI has in both frameworks: settings, the loss and the metrics."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from algoperf import spec
from algoperf.spec import ParameterType
from algoperf.workloads.base import DefinedWorkload, EvalBatch
from algoperf.workloads.fastmri.ssim import ssim
from algoperf.workloads.model_settings import ModelSettings, require, setting

INSTANCE_NORM_EPSILON = 1e-5
LAYER_NORM_EPSILON = 1e-6
LEAKY_SLOPE = 0.2


@dataclasses.dataclass(frozen=True)
class Architecture(ModelSettings):
    width: int
    levels: int
    use_tanh: bool
    use_layer_norm: bool

    def __post_init__(self) -> None:
        require(self.levels > 0, "levels", "above 0")


class Reconstruction(DefinedWorkload):
    architecture_class = Architecture
    # In PyTorch, the benchmark types the scales of layer norms as convolution weights.
    weight_types: ClassVar = {
        "layernorm*": ParameterType.LAYER_NORM_SCALE,
        "*conv*": ParameterType.CONV_WEIGHT,
    }

    num_channels = setting("width")
    num_pool_layers = setting("levels")
    use_tanh = setting("use_tanh")
    use_layer_norm = setting("use_layer_norm")
    center_fractions = property(lambda self: (self.definition.data.center_fraction,))
    accelerations = property(lambda self: (self.definition.data.acceleration,))

    def loss_fn(
        self,
        label_batch: spec.Tensor,
        logits_batch: spec.Tensor,
        mask_batch: spec.Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, spec.Tensor]:
        """The mean absolute error of each slice. It ignores label smoothing."""
        losses = abs(logits_batch - label_batch).reshape(len(label_batch), -1).mean(1)
        return self.masked_sum(losses, mask_batch)

    def predictions(self, logits: Any, batch: Mapping[str, Any]) -> dict[str, spec.Tensor]:
        return {"ssim": ssim(logits, batch)}

    def tally(self, outputs: dict[str, np.ndarray], batch: EvalBatch) -> dict[str, list[float]]:
        return {name: outputs[name][: batch.real].tolist() for name in ("ssim", "loss")}

    def summarize(self, tallies: Sequence[dict[str, list[float]]]) -> dict[str, float]:
        values = {name: [row for tally in tallies for row in tally[name]] for name in tallies[0]}
        return {name: math.fsum(scores) / len(scores) for name, scores in values.items()}
