"""What the PyTorch and the JAX workload share: the model's settings, and the metrics."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from algoperf import spec
from algoperf.datasets.ogbg.layout import UNKNOWN
from algoperf.definitions import Definition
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


def smoothed_targets(
    labels: spec.Tensor, logits: spec.Tensor, mask: spec.Tensor | None, smoothing: float
) -> spec.Tensor:
    shapes = [None if array is None else tuple(array.shape) for array in (labels, logits, mask)]
    if len(set(shapes)) > 1 or logits.ndim != 2:
        raise ValueError(f"Labels, logits and mask need one two-dimensional shape, not {shapes}")
    return (1 - smoothing) * labels + smoothing / _SMOOTHING_CLASSES


def require_no_state(model_state: spec.ModelAuxiliaryState) -> None:
    if model_state is not None:
        raise ValueError("This model has no state, so model_state must be None")


class Assays(DefinedWorkload):
    activation_fn_name = setting("activation_fn_name")
    hidden_dims = setting("hidden_dims")
    latent_dim = setting("latent_dim")
    num_message_passing_steps = setting("num_message_passing_steps")

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        self.architecture = Architecture.of(definition)

    def parameter_type(self, path: Sequence[str]) -> spec.ParameterType:
        layer, is_bias = path[-2].lower(), path[-1] == "bias"
        if "norm" in layer:
            return spec.ParameterType["LAYER_NORM_BIAS" if is_bias else "LAYER_NORM_SCALE"]
        if "embed" in layer and not is_bias:
            return spec.ParameterType.EMBEDDING
        return super().parameter_type(path)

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
