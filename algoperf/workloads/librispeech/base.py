"""What the speech workloads have in both frameworks: settings, parameter types and metrics."""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from algoperf import spec
from algoperf.datasets.librispeech import mini
from algoperf.definitions import Definition
from algoperf.workloads.base import DefinedWorkload, EvalBatch
from algoperf.workloads.librispeech import features, metrics
from algoperf.workloads.model_settings import require_all

DROPOUT_RATE = 0.1
LAYER_NORM_EPSILON = 1e-6
BATCH_NORM_EPSILON = 1e-3
KERNEL = 5
"""Frames that the Conformer's depthwise convolution spans."""
# Makes the learned factor on the queries, softplus(scale) times this, start at 1.
QUERY_SCALE = 1 / math.log(2)

_Type = spec.ParameterType
_ATTENTION_TYPES = {
    "in_proj": _Type.ATTENTION_QKV,
    "out_proj": _Type.ATTENTION_OUT,
    "query": _Type.ATTENTION_Q,
    "key": _Type.ATTENTION_K,
    "value": _Type.ATTENTION_V,
    "out": _Type.ATTENTION_OUT,
}


def _model_setting(name: str, *default: Any) -> Any:
    return property(lambda workload: getattr(workload.definition.model, name, *default))


class Speech(DefinedWorkload):
    use_specaug = _model_setting("use_specaug")
    freq_mask_count = _model_setting("freq_mask_count")
    time_mask_count = _model_setting("time_mask_count")
    # The Conformer's. The benchmark shows them on DeepSpeech too, where they do nothing.
    use_post_layer_norm = _model_setting("use_post_layer_norm", True)
    use_gelu = _model_setting("use_gelu", False)
    attention_temperature = _model_setting("attention_temperature", 1.0)
    # DeepSpeech's.
    use_tanh = _model_setting("use_tanh")
    enable_residual_connections = _model_setting("enable_residual_connections")
    enable_decoder_layer_norm = _model_setting("enable_decoder_layer_norm")
    layernorm_everywhere = _model_setting("layernorm_everywhere")

    def __init__(self, definition: Definition) -> None:
        check_definition(definition)
        super().__init__(definition)

    def parameter_type(self, path: Sequence[str]) -> spec.ParameterType:
        layer, is_bias = path[-2], path[-1].startswith("bias")
        if layer.startswith(("bn", "BatchNorm")):
            return _Type.BATCH_NORM_BIAS if is_bias else _Type.BATCH_NORM_SCALE
        if layer.startswith(("ln", "normalization_layer", "LayerNorm")):
            return _Type.LAYER_NORM_BIAS if is_bias else _Type.LAYER_NORM_SCALE
        if layer in _ATTENTION_TYPES:
            return _Type.ATTENTION_BIAS if is_bias else _ATTENTION_TYPES[layer]
        if is_bias:
            return _Type.BIAS
        # As in the benchmark, this takes in the linear layers of a convolution module.
        in_convolution = any(part.lower().startswith("conv") for part in path)
        return _Type.CONV_WEIGHT if in_convolution else _Type.WEIGHT

    def output_activation_fn(self, logits: spec.Tensor, framework: str) -> spec.Tensor:
        """Takes the logits alone, or the pair that `model_fn` returns."""
        scores = logits[0] if isinstance(logits, tuple | list) else logits
        return super().output_activation_fn(scores, framework)

    def eval_outputs(
        self,
        params: spec.ParameterContainer,
        model_state: spec.ModelAuxiliaryState,
        batch: Mapping[str, spec.Tensor],
        rng: spec.RandomState,
    ) -> dict[str, spec.Tensor]:
        outputs = super().eval_outputs(params, model_state, batch, rng)
        logits, paddings = outputs["logits"]
        return {"best": logits.argmax(-1), "paddings": paddings, "loss": outputs["loss"]}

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
