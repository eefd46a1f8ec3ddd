"""One row a workload, shared by its variants: what the checks cannot read off a definition."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from algoperf.conformance import recipe
from algoperf.data.stream import Batch
from algoperf.datasets.ogbg.tables import UNKNOWN, Molecule, Molecules
from algoperf.workloads.ogbg import batching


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
    update_flag_picks_statistics: bool = False
    """As in the ResNets: an eval may not update, and JAX's frozen step uses running statistics."""
    biased_jax_variance: int | None = None
    """The values a channel behind the figures' running variance, if JAX's leaves it biased."""
    jax_evals_in_float64: bool = False
    """For a metric near 0, which XLA's rounding, different at each batch size, would swamp."""


def classified_images(channels: int, side: int, classes: int) -> Callable[[str, bool], Batch]:
    def batch(framework: str, training: bool) -> Batch:
        images = 2 * recipe.uniform("inputs", (3, channels, side, side))
        return {
            "inputs": np.moveaxis(images, 1, -1) if framework == "jax" else images,
            "targets": recipe.integers("targets", (3,), 0, classes),
            "weights": np.array([1, 0, 1], np.float32),
        }

    return batch


def slices(framework: str, training: bool) -> Batch:
    images = {name: 2 * recipe.uniform(name, (3, 64, 48)) for name in ("inputs", "targets")}
    return images | {"weights": np.array([1, 0, 1], np.float32)}


def _resnet(side: int, classes: int, last_side: int) -> Row:
    return Row(
        classified_images(3, side, classes),
        has_dropout=False,
        update_flag_picks_statistics=True,
        biased_jax_variance=3 * last_side**2,
    )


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


def clicks(framework: str, training: bool) -> Batch:
    numbers = 2 * (recipe.uniform("dense", (8, 13)) + 1)
    ids = recipe.integers("categorical", (8, 26), 0, 40_000_000)
    return {
        "inputs": np.hstack([numbers, ids.astype(np.float32)]),
        "targets": recipe.integers("targets", (8,), 0, 2).astype(np.float32),
        "weights": np.array([1] * 7 + [0], np.float32),
    }


def molecules(framework: str, training: bool) -> Batch:
    def molecule(index: int, atoms: int, bonds: int) -> Molecule:
        labels = recipe.integers(f"labels_{index}", (128,), 0, 3)
        return Molecule(
            recipe.integers(f"node_feat_{index}", (atoms, 9), 0, 6),
            recipe.integers(f"edge_feat_{index}", (bonds, 3), 0, 4),
            recipe.integers(f"edge_index_{index}", (bonds, 2), 0, atoms),
            np.where(labels == 2, UNKNOWN, labels),
        )

    three = Molecules.of([molecule(0, 5, 4), molecule(1, 9, 10), molecule(2, 3, 2)])
    return batching.collate(three, [np.arange(3)], batching.Room(4, 4 * 26, 4 * 56), 128)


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
    "cifar": _resnet(32, 10, last_side=4),
    "fastmri": Row(
        slices,
        jax_evals_in_float64=True,
        has_dropout=True,
        jax_spread={f"up_transpose_conv.{j}.*": math.sqrt(2**j / 2048) for j in range(4)},
    ),
    "imagenet_resnet": _resnet(64, 1000, last_side=2),
    "imagenet_vit": Row(
        classified_images(3, 64, 1000),
        has_dropout=True,
        jax_spread={
            "map.probe": math.sqrt(2 / 385),
            "map.mha.kv_proj.weight": math.sqrt(1 / 384),
            "map.mha.*.bias": 0,
        },
    ),
    "criteo1tb": Row(clicks, has_dropout=True, figure_overrides={"model.vocab_size": 65_536}),
    "finewebedu_lm": Row(token_sequences, has_dropout=False),
    "librispeech_conformer": _speech({"*.in_proj.weight": math.sqrt(1 / 512)}),
    "librispeech_deepspeech": _speech(
        {"*.weight_ih_*": math.sqrt(1 / 512), "*.weight_hh_*": 1 / 16, "*.lstm.bias_*": 0}
    ),
    "mnist": Row(classified_images(1, 28, 10), has_dropout=False),
    "ogbg": Row(
        molecules,
        has_dropout=True,
        outputs=lambda logits, batch: logits[batch["weights"].any(axis=1)],
    ),
    "wmt": Row(
        sentence_pairs,
        has_dropout=True,
        outputs=lambda logits, batch: logits[batch["targets"] > 0],
        jax_spread={"*.in_proj.weight": 1 / 32, "*.kv_proj.weight": 1 / 32},
    ),
}
