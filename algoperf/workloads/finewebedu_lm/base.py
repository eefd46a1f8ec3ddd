"""What the PyTorch and the JAX workload share: the model's settings, and the metrics."""

import abc
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from algoperf import spec
from algoperf.data import stream
from algoperf.spec import ParameterType
from algoperf.workloads.language.base import TokenPrediction
from algoperf.workloads.model_settings import ModelSettings, require

EPSILON = 1e-6
STDDEV = 0.02
EVAL_ROWS = 8
"""The logits of a whole eval batch would take 53 GB."""

_ROTARY_BASE = 500_000


@dataclasses.dataclass(frozen=True)
class Architecture(ModelSettings):
    vocab_size: int
    length: int
    width: int
    heads: int
    mlp_width: int
    layers: int

    def __post_init__(self) -> None:
        require(self.length > 1, "length", "at least 2")
        require(self.layers > 0, "layers", "above 0")
        is_valid = self.heads > 0 and self.width % (2 * self.heads) == 0
        require(is_valid, "heads", "a divisor of half the width")

    @property
    def residual_stddev(self) -> float:
        """The initial deviation of the layers that write to the residual stream."""
        return STDDEV / math.sqrt(2 * self.layers)

    @property
    def initial_attention_scale(self) -> float:
        return math.log2(self.length**2 - self.length)

    def rotations(self) -> np.ndarray:
        """[1, position, 1, pair of channels, cosine and sine]."""
        pairs = self.width // self.heads // 2
        angles = np.outer(np.arange(self.length), _ROTARY_BASE ** -(np.arange(pairs) / pairs))
        return np.stack([np.cos(angles), np.sin(angles)], -1)[None, :, None].astype(np.float32)


def rotated(x: spec.Tensor, rotations: spec.Tensor) -> tuple[spec.Tensor, spec.Tensor]:
    """The even and the odd channels of `x` [row, position, head, channel], turned as pairs."""
    even, odd = x[..., 0::2], x[..., 1::2]
    cos, sin = (rotations[:, : x.shape[1], :, :, index] for index in range(2))
    return even * cos - odd * sin, odd * cos + even * sin


class LanguageModelling(TokenPrediction):
    architecture_class = Architecture
    # In JAX, the benchmark types all that is in a block as a plain weight.
    weight_types: ClassVar = {
        "embed": ParameterType.EMBEDDING,
        "embed_tokens": ParameterType.EMBEDDING,
        "w_qkv": ParameterType.ATTENTION_QKV,
        "w_out": ParameterType.ATTENTION_OUT,
        "out_ln": ParameterType.LAYER_NORM_SCALE,
        "*_norm": ParameterType.LAYER_NORM_SCALE,
    }

    # The benchmark shows these to submissions. They do not affect the model.
    pre_ln = True
    attention_temp = 1.0
    activation = "silu"
    glu = True
    warmup_factor = 0.1

    def init_model_fn(
        self,
        rng: spec.RandomState,
        dropout_rate: float | None = None,
        aux_dropout_rate: float | None = None,
    ) -> spec.ModelInitState:
        """The benchmark takes both rates here, and ignores them."""
        return super().init_model_fn(rng)  # type: ignore[safe-super]

    def has_reached_validation_target(self, eval_result: Mapping[str, float]) -> bool:
        """Unlike in other workloads, equality counts."""
        return bool(eval_result["validation/ppl"] <= self.validation_target_value)

    def has_reached_test_target(self, eval_result: Mapping[str, float]) -> bool:
        return True

    @abc.abstractmethod
    def in_parts(
        self, function: Callable[[stream.Batch], spec.Tensor], batch: stream.Batch
    ) -> spec.Tensor:
        """`function(batch)`, with only a few rows on a device at a time."""

    def eval_outputs(
        self,
        params: spec.ParameterContainer,
        model_state: spec.ModelAuxiliaryState,
        batch: Mapping[str, spec.Tensor],
        rng: spec.RandomState,
    ) -> dict[str, spec.Tensor]:
        outputs = super().eval_outputs
        losses = self.in_parts(lambda part: outputs(params, model_state, part, rng)["loss"], batch)
        return {"loss": losses}

    def summarize(self, tallies: Sequence[tuple[float, int]]) -> dict[str, float]:
        loss = super().summarize(tallies)["loss"]
        with np.errstate(over="ignore"):
            return {"loss": loss, "ppl": float(np.exp(loss))}
