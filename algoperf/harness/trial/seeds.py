"""Every random number of a trial, as a function of its seed."""

import hashlib
import secrets

import numpy as np

from algoperf import spec
from algoperf.engines.base import Engine

# Trial seeds lie far apart, so that studies seeded 0, 1, 2, ... share no trial.
_TRIAL_STRIDE = 1_000_000_007
_STEPS_A_BLOCK = 16


def draw_run_seed() -> int:
    return secrets.randbelow(_TRIAL_STRIDE)


def trial_seed(run_seed: int, trial: int) -> int:
    """The trial's seed. Passed as --rng_seed, it gives trial 1 the same weights and data."""
    return run_seed + (trial - 1) * _TRIAL_STRIDE


def _digest(seed: int, purpose: str, size: int) -> bytes:
    return hashlib.shake_128(f"{seed} {purpose}".encode()).digest(size)


def derive(seed: int, purpose: str) -> int:
    """An independent seed below 2**63, from an integer of any size or sign."""
    return int.from_bytes(_digest(seed, purpose, 8), "little") >> 1


class Keys:
    """The `rng` arguments of a submission's functions. They are the same on all ranks."""

    def __init__(self, engine: Engine, seed: int) -> None:
        self._engine = engine
        self._seed = seed
        self._block = -1
        self._keys: list[spec.RandomState] = []

    def _make(self, purpose: str, count: int) -> list[spec.RandomState]:
        bits = np.frombuffer(_digest(self._seed, purpose, 8 * count), "<u4")
        return self._engine.keys(bits.reshape(count, 2))

    def single(self, purpose: str) -> spec.RandomState:
        return self._make(purpose, 1)[0]

    def for_step(self, step: int) -> list[spec.RandomState]:
        """One key for `data_selection` and one for `update_params`."""
        block, index = divmod(step, _STEPS_A_BLOCK)
        if block != self._block:
            self._block, self._keys = block, self._make(f"steps {block}", 2 * _STEPS_A_BLOCK)
        return self._keys[2 * index : 2 * index + 2]
