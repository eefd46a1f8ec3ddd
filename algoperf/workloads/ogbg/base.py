"""What the PyTorch and the JAX workload share: the model's settings, the loss and the metrics."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from algoperf import spec
from algoperf.datasets.ogbg.layout import UNKNOWN
from algoperf.spec import ParameterType
from algoperf.workloads.base import DefinedWorkload, EvalBatch
from algoperf.workloads.model_settings import ModelSettings, require, setting
from algoperf.workloads.ogbg import metrics

DROPOUT_RATE = 0.1
NORM_EPSILON = 1e-6

# The benchmark smooths a binary label as if it were one of so many classes.
_SMOOTHING_CLASSES = 128


@dataclasses.dataclass(frozen=True)
class Architecture(ModelSettings):
    latent_dim: int
    hidden_dims: tuple[int, ...]
    num_message_passing_steps: int
    num_outputs: int
    activation_fn_name: str

    def __post_init__(self) -> None:
        for field in ("latent_dim", "num_message_passing_steps", "num_outputs"):
            require(getattr(self, field) > 0, field, "above 0")
        is_known = self.activation_fn_name in ("relu", "gelu", "silu")
        require(is_known, "activation_fn_name", "relu, gelu or silu")

    @property
    def blocks(self) -> int:
        return 3 * self.num_message_passing_steps * len(self.hidden_dims)


class Tally(NamedTuple):
    loss: float
    logits: np.ndarray
    labels: np.ndarray


class Assays(DefinedWorkload):
    architecture_class = Architecture
    weight_types: ClassVar = {
        "*norm*": ParameterType.LAYER_NORM_SCALE,
        "*embed*": ParameterType.EMBEDDING,
    }

    activation_fn_name = setting("activation_fn_name")
    hidden_dims = setting("hidden_dims")
    latent_dim = setting("latent_dim")
    num_message_passing_steps = setting("num_message_passing_steps")

    def model_inputs(self, batch: Mapping[str, Any], model_state: spec.ModelAuxiliaryState) -> Any:
        if model_state is not None:
            raise ValueError("This model has no state, so model_state must be None")
        return batch["inputs"]

    def loss_fn(
        self,
        label_batch: spec.Tensor,
        logits_batch: spec.Tensor,
        mask_batch: spec.Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, spec.Tensor]:
        """Sigmoid cross-entropy. It needs the mask, and counts known labels as its examples."""
        given = label_batch, logits_batch, mask_batch
        shapes = [None if array is None else tuple(array.shape) for array in given]
        if mask_batch is None or len(set(shapes)) > 1 or logits_batch.ndim != 2:
            raise ValueError(
                f"Labels, logits and mask need one two-dimensional shape, not {shapes}"
            )
        targets = (1 - label_smoothing) * label_batch + label_smoothing / _SMOOTHING_CLASSES
        losses = self.arrays.where(mask_batch != 0, self.binary_losses(targets, logits_batch), 0)
        return {"summed": losses.sum(), "n_valid_examples": mask_batch.sum(), "per_example": losses}

    def tally(self, outputs: Mapping[str, np.ndarray], batch: EvalBatch) -> Tally:
        targets, is_known = batch.batch["targets"], batch.batch["weights"]
        rows = is_known.any(axis=1)
        labels = np.where(is_known[rows], targets[rows].astype(np.int8), UNKNOWN)
        return Tally(float(outputs["loss"].sum(dtype=np.float64)), outputs["logits"][rows], labels)

    def summarize(self, tallies: Sequence[Tally]) -> dict[str, float]:
        logits = np.concatenate([tally.logits for tally in tallies])
        labels = np.concatenate([tally.labels for tally in tallies])
        known = int((labels != UNKNOWN).sum()) or math.nan
        # NaN is neither above 0 nor not, so it never passes for a prediction.
        correct = ((logits > 0) & (labels == 1)) | ((logits <= 0) & (labels == 0))
        return {
            "accuracy": int(correct.sum()) / known,
            "loss": math.fsum(tally.loss for tally in tallies) / known,
            "mean_average_precision": metrics.mean_average_precision(logits, labels),
        }
