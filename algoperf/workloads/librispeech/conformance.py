"""What the conformance checks need to know about a speech model."""

from collections.abc import Mapping

import numpy as np

from algoperf.data.stream import Batch
from algoperf.workloads import recipe
from algoperf.workloads.traits import Traits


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


def speech_traits(jax_spread: Mapping[str, float]) -> Traits:
    return Traits(
        utterances,
        has_dropout=True,
        outputs=lambda logits, batch: logits[0][logits[1] == 0],
        overrides={"model.use_specaug": False},
        jax_spread=jax_spread,
        statistics_tolerance=1e-6,
    )
