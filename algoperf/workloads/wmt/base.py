"""What the PyTorch and the JAX workload share: the model's settings, its masks, and the metrics."""

import abc
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from algoperf import spec
from algoperf.errors import missing_extra
from algoperf.spec import ParameterType
from algoperf.workloads.base import EvalBatch
from algoperf.workloads.language.base import TokenPrediction
from algoperf.workloads.model_settings import ModelSettings, require, setting
from algoperf.workloads.parameter_types import ATTENTION

DROPOUT_RATE = 0.1
NORM_EPSILON = 1e-6
BIAS_STDDEV = 1e-6
BLOCKED = -1e9
"""The score of a key that a query may not see. Finite, so that padding gives no NaN."""


@dataclasses.dataclass(frozen=True)
class Architecture(ModelSettings):
    vocab_size: int
    length: int
    width: int
    heads: int
    mlp_width: int
    layers: int
    pre_ln: bool
    attention_temp: float
    activation: str
    glu: bool

    def __post_init__(self) -> None:
        require(self.length > 1, "length", "at least 2")
        require(self.layers > 0, "layers", "above 0")
        require(self.width > 2 and self.width % 2 == 0, "width", "even, and at least 4")
        require(self.heads > 0 and self.width % self.heads == 0, "heads", "a divisor of the width")
        require(self.activation in ("relu", "tanh"), "activation", "relu or tanh")

    @property
    def score_scale(self) -> float:
        return self.attention_temp / math.sqrt(self.width // self.heads)

    def position_table(self) -> np.ndarray:
        frequencies = 10_000 ** -np.linspace(0, 1, self.width // 2)
        angles = np.outer(np.arange(self.length), frequencies)
        return np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)


def may_see(batch: Mapping[str, spec.Tensor], queries: str, keys: str) -> spec.Tensor:
    """[row, query, key], between the batch's `inputs` and `targets`. It is not causal."""
    mask = (batch[queries] > 0)[:, :, None] & (batch[keys] > 0)[:, None, :]
    ours, theirs = (batch.get(f"{side}_segmentation") for side in (queries, keys))
    return mask if ours is None or theirs is None else mask & (ours[:, :, None] == theirs[:, None])


class Tally(NamedTuple):
    loss: float
    correct: int
    tokens: int
    translations: list[str]
    references: list[str]


def corpus_bleu(translations: Sequence[str], references: Sequence[str]) -> float:
    try:
        from sacrebleu.metrics import BLEU
    except ImportError:
        raise missing_extra("sacrebleu", "text") from None
    # `force` only silences a warning about text that looks tokenized.
    bleu = BLEU(tokenize="13a", smooth_method="exp", force=True)
    return bleu.corpus_score(translations, [references]).score


class Translation(TokenPrediction):
    architecture_class = Architecture
    output_layer = "shared_embedding"
    weight_types: ClassVar = {
        "shared_embedding": ParameterType.EMBEDDING,
        "*norm*": ParameterType.LAYER_NORM_SCALE,
        **ATTENTION,
    }

    pre_ln = setting("pre_ln")
    attention_temp = setting("attention_temp")
    activation = setting("activation")
    glu = setting("glu")

    def model_inputs(self, batch: Mapping[str, Any], model_state: spec.ModelAuxiliaryState) -> Any:
        return batch

    def predictions(self, logits: Any, batch: Mapping[str, Any]) -> dict[str, spec.Tensor]:
        return {"best": logits.argmax(-1)}

    @abc.abstractmethod
    def translate(
        self, params: spec.ParameterContainer, inputs: spec.Tensor, length: int
    ) -> spec.Tensor:
        """The best `length - 1` tokens for each row, by beam search."""

    def eval_outputs(
        self,
        params: spec.ParameterContainer,
        model_state: spec.ModelAuxiliaryState,
        batch: Mapping[str, spec.Tensor],
        rng: spec.RandomState,
    ) -> dict[str, spec.Tensor]:
        outputs = super().eval_outputs(params, model_state, batch, rng)
        # The logits, which take gigabytes, are gone before the search starts.
        outputs["translations"] = self.translate(params, batch["inputs"], self.architecture.length)
        return outputs

    def tally(self, outputs: Mapping[str, np.ndarray], batch: EvalBatch) -> Tally:
        """The batch's context turns tokens into text."""
        targets = batch.batch["targets"][: batch.real]
        counted = targets > 0
        return Tally(
            float(outputs["loss"][: batch.real][counted].sum(dtype=np.float64)),
            int((outputs["best"][: batch.real] == targets)[counted].sum()),
            int(counted.sum()),
            [batch.context(row) for row in outputs["translations"][: batch.real]],
            [batch.context(row) for row in targets],
        )

    def summarize(self, tallies: Sequence[Tally]) -> dict[str, float]:
        tokens = sum(tally.tokens for tally in tallies)
        return {
            "accuracy": sum(tally.correct for tally in tallies) / tokens,
            "loss": math.fsum(tally.loss for tally in tallies) / tokens,
            "bleu": corpus_bleu(
                [text for tally in tallies for text in tally.translations],
                [text for tally in tallies for text in tally.references],
            ),
        }
