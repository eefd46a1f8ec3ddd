"""What the speech workloads have in both frameworks: settings, parameter types and metrics."""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from algoperf import spec
from algoperf.datasets.librispeech import mini
from algoperf.definitions import Definition
from algoperf.spec import ParameterType
from algoperf.workloads.base import DefinedWorkload, EvalBatch
from algoperf.workloads.librispeech import features, metrics
from algoperf.workloads.model_settings import require_all, setting
from algoperf.workloads.parameter_types import ATTENTION

DROPOUT_RATE = 0.1
LAYER_NORM_EPSILON = 1e-6
BATCH_NORM_EPSILON = 1e-3
KERNEL = 5
"""Frames that the Conformer's depthwise convolution spans."""
# Makes the learned factor on the queries, softplus(scale) times this, start at 1.
QUERY_SCALE = 1 / math.log(2)


class Speech(DefinedWorkload):
    # As in the benchmark, the linear layers of a convolution module count as convolutions.
    weight_types: ClassVar = {
        "bn*": ParameterType.BATCH_NORM_SCALE,
        "batchnorm*": ParameterType.BATCH_NORM_SCALE,
        "ln": ParameterType.LAYER_NORM_SCALE,
        "*norm*": ParameterType.LAYER_NORM_SCALE,
        "conv*": ParameterType.CONV_WEIGHT,
        **ATTENTION,
    }

    use_specaug = setting("use_specaug")
    freq_mask_count = setting("freq_mask_count")
    time_mask_count = setting("time_mask_count")
    # The Conformer's. The benchmark shows them on DeepSpeech too, where they do nothing.
    use_post_layer_norm = setting("use_post_layer_norm", True)
    use_gelu = setting("use_gelu", False)
    attention_temperature = setting("attention_temperature", 1.0)
    # DeepSpeech's.
    use_tanh = setting("use_tanh")
    enable_residual_connections = setting("enable_residual_connections")
    enable_decoder_layer_norm = setting("enable_decoder_layer_norm")
    layernorm_everywhere = setting("layernorm_everywhere")

    def __init__(self, definition: Definition) -> None:
        check_definition(definition)
        super().__init__(definition)

    def output_activation_fn(self, logits: spec.Tensor, framework: str) -> spec.Tensor:
        """Takes the logits alone, or the pair that `model_fn` returns."""
        scores = logits[0] if isinstance(logits, tuple | list) else logits
        return super().output_activation_fn(scores, framework)

    def predictions(self, logits: Any, batch: Mapping[str, Any]) -> dict[str, spec.Tensor]:
        scores, paddings = logits
        return {"best": scores.argmax(-1), "paddings": paddings}

    def tally(self, outputs: dict[str, Any], batch: EvalBatch) -> dict[str, float]:
        """The batch's context turns tokens into text."""
        targets, target_paddings = batch.batch["targets"]
        counts: collections.Counter[str] = collections.Counter()
        for row in range(batch.real):
            target = targets[row, target_paddings[row] == 0].astype(int)
            heard = metrics.collapse(outputs["best"][row, outputs["paddings"][row] == 0])
            texts = batch.context(target.tolist()), batch.context(heard.tolist())
            counts.update(metrics.count_errors(*texts), tokens=len(target))
        return {**counts, "loss": float(outputs["loss"][: batch.real].sum(dtype=np.float64))}

    def summarize(self, tallies: Sequence[dict[str, float]]) -> dict[str, float]:
        def ratio(above: str, below: str) -> float:
            total = math.fsum(tally.get(above, 0) for tally in tallies)
            return total / max(1, sum(tally.get(below, 0) for tally in tallies))

        return {
            "ctc_loss": ratio("loss", "tokens"),
            "wer": ratio("errors", "words"),
            "plain_wer": ratio("plain_errors", "plain_words"),
        }


def output_bias(config: Definition) -> np.ndarray:
    """The initial bias of the output layer. The benchmark's is 0."""
    bias = np.zeros(config.classes, np.float32)
    bias[metrics.BLANK] = config.get("blank_bias", 0)
    return bias


def feature_bins(model: Definition) -> int:
    return features.MEL_BINS if model.log_mel else mini.FEATURES


def check_definition(definition: Definition) -> None:
    """Refuses overrides from which no model can be built."""
    model = definition.model
    heads = model.get("heads", 1)
    shortest = features.FRAME_SPAN if model.log_mel else 1
    requirements = {
        "model.heads must be above 0": heads > 0,
        "model.width must be even, and a multiple of any model.heads": (
            model.width % math.lcm(2, heads or 1) == 0
        ),
        "model.feed_forward_factor must be above 0": model.get("feed_forward_factor", 1) > 0,
        "model.classes must be above 0": model.classes > 0,
        "model.batch_norm_momentum must be at most 1": model.batch_norm_momentum <= 1,
        "model.log_mel follows from the scale's data, and cannot change": (
            model.log_mel == (definition.scale != "mini")
        ),
        f"data.input_length must be at least {shortest}": definition.data.input_length >= shortest,
    }
    require_all(requirements)
