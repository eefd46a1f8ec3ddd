"""The weights and inputs behind the reference figures. Each is a function of a name and a shape."""

import math
import zlib
from collections.abc import Sequence

import numpy as np


def uniform(name: str, shape: Sequence[int]) -> np.ndarray:
    """Float32 in [-1, 1)."""
    return np.asarray(_generator(name).random(tuple(shape), dtype=np.float32) * 2 - 1)


def integers(name: str, shape: Sequence[int], low: int, high: int) -> np.ndarray:
    return _generator(name).integers(low, high, tuple(shape), dtype=np.int64)


def weights(name: str, shape: Sequence[int]) -> np.ndarray:
    """A parameter or running statistic, by its PyTorch name."""
    noise = uniform(name, shape)
    if len(shape) > 1:
        return noise * np.float32(math.sqrt(3 / math.prod(shape[1:])))
    is_centred = "bias" in name.rpartition(".")[2] or name.endswith("running_mean")
    return np.asarray(noise * np.float32(0.1) + np.float32(not is_centred))


def _generator(name: str) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(zlib.crc32(name.encode())))
