"""One row a workload, shared by its variants: what the checks cannot read off a definition."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from algoperf.conformance import recipe
from algoperf.data.stream import Batch


@dataclasses.dataclass(frozen=True)
class Row:
    batch: Callable[[str, bool], Batch] | None = None
    """(framework, training) to the figures' inputs, in NumPy, laid out as `model_fn` takes them."""
    has_dropout: bool | None = None
    outputs: Callable[[Any, Batch], np.ndarray] = lambda logits, batch: logits
    """The part of what `model_fn` returns that has a meaning, so without any padding."""
    overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """These switch off any randomness in the model other than dropout, at every scale."""
    figure_overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """How the model of the figures differs from the full one, if it was shrunk."""
    jax_spread: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """Initial deviations that differ in JAX, around 0, by a pattern of PyTorch names."""
    statistics_tolerance: float | None = None
    """Absolute, for running statistics that move too little for the relative one to notice."""


def classified_images(channels: int, side: int, classes: int) -> Callable[[str, bool], Batch]:
    def batch(framework: str, training: bool) -> Batch:
        images = 2 * recipe.uniform("inputs", (3, channels, side, side))
        return {
            "inputs": np.moveaxis(images, 1, -1) if framework == "jax" else images,
            "targets": recipe.integers("targets", (3,), 0, classes),
            "weights": np.array([1, 0, 1], np.float32),
        }

    return batch


def utterances(framework: str, training: bool) -> Batch:
    def paddings(lengths: list[int]) -> np.ndarray:
        return (np.arange(max(lengths)) >= np.array(lengths)[:, None]).astype(np.float32)

    gain = recipe.uniform("gain", (3, 20)).repeat(800, axis=1)
    audio = recipe.uniform("audio", (3, 16_000)) * gain * 4096
    tokens = recipe.integers("targets", (3, 8), 1, 1024).astype(np.float32)
    tokens[0, 3] = tokens[0, 2]
    token_paddings = paddings([8, 5, 3])
    return {
        "inputs": (audio, paddings([16_000, 11_111, 6_500])),
        "targets": (tokens * (1 - token_paddings), token_paddings),
    }


def sentence_pairs(framework: str, training: bool) -> Batch:
    """In training, the first two share a row."""
    rows = [[0, 1], [2]] if training else [[0], [1], [2]]
    batch = {}
    for side, name, lengths in (("inputs", "source", (5, 4, 7)), ("targets", "target", (4, 6, 9))):
        cells = np.zeros((3, len(rows), 12), np.int64)
        for row, pairs in enumerate(rows):
            start = 0
            for segment, pair in enumerate(pairs, 1):
                size = lengths[pair]
                tokens = [*recipe.integers(f"{name}_{pair}", (size - 1,), 3, 32_000), 2]
                cells[:, row, start : start + size] = tokens, range(size), [segment] * size
                start += size
        batch[side] = cells[0]
        if training:
            batch[f"{side}_position"], batch[f"{side}_segmentation"] = cells[1:]
    return batch | {"weights": (batch["targets"] > 0).astype(np.int64)}


def token_sequences(framework: str, training: bool) -> Batch:
    tokens, weights = recipe.integers("tokens", (2, 17), 0, 50_257), np.ones((2, 16), np.float32)
    weights[1, 11:] = 0
    return {"inputs": tokens[:, :-1], "targets": tokens[:, 1:], "weights": weights}


def _speech(jax_spread: Mapping[str, float]) -> Row:
    return Row(
        utterances,
        has_dropout=True,
        outputs=lambda logits, batch: logits[0][logits[1] == 0],
        overrides={"model.use_specaug": False},
        jax_spread=jax_spread,
        statistics_tolerance=1e-6,
    )


ROWS = {
    "finewebedu_lm": Row(token_sequences, has_dropout=False),
    "librispeech_conformer": _speech({"*.in_proj.weight": math.sqrt(1 / 512)}),
    "librispeech_deepspeech": _speech(
        {"*.weight_ih_*": math.sqrt(1 / 512), "*.weight_hh_*": 1 / 16, "*.lstm.bias_*": 0}
    ),
    "mnist": Row(classified_images(1, 28, 10), has_dropout=False),
    "wmt": Row(
        sentence_pairs,
        has_dropout=True,
        outputs=lambda logits, batch: logits[batch["targets"] > 0],
        jax_spread={"*.in_proj.weight": 1 / 32, "*.kv_proj.weight": 1 / 32},
    ),
}
