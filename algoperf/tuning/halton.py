"""The Halton sequence, with each digit scrambled by a permutation of its own (Owen, 2017)."""

import itertools
import math

import numpy as np

_PRECISION_BITS = 54


def points(axes: int, count: int, seed: int) -> np.ndarray:
    """Returns [count, axes] points in [0, 1). They equal SciPy's, whose import takes a second."""
    (generator,) = np.random.default_rng(seed).spawn(1)
    primes = (n for n in itertools.count(2) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    shares = np.zeros((axes, count))
    for along_axis, base in zip(shares, primes, strict=False):
        rest, weight = np.arange(count), 1.0
        for _ in range(math.ceil(_PRECISION_BITS / math.log2(base)) - 1):
            rest, digits = np.divmod(rest, base)
            weight /= base
            along_axis += generator.permutation(base)[digits] * weight
    return shares.T
