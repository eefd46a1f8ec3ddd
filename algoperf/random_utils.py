"""Random keys for the run's framework: raw JAX keys, or int32 NumPy pairs in PyTorch."""

import hashlib

import numpy as np

from algoperf import engines, spec

__all__ = ["PRNGKey", "fold_in", "split"]


def PRNGKey(seed: int) -> spec.RandomState:
    """Makes a key from any integer. Outside a run, the last loaded workload sets the framework."""
    if engines.active_framework() == "jax":
        import jax

        # The low 32 bits are all that JAX keeps, but it fails on more than 64.
        return jax.random.PRNGKey(int(seed) & 0xFFFFFFFF)
    return _hashed_keys(f"seed {int(seed)}", 1)[0]


def split(seed: spec.RandomState, num: int = 2) -> spec.RandomState:
    """Splits a key into `num` independent keys."""
    if _is_numpy_key(seed):
        return _hashed_keys(f"split {np.asarray(seed).tolist()}", num)
    import jax

    return jax.random.split(seed, num)


def fold_in(seed: spec.RandomState, data: int) -> spec.RandomState:
    """A key that depends on both `seed` and `data`."""
    if _is_numpy_key(seed):
        return _hashed_keys(f"fold {np.asarray(seed).tolist()} {int(data)}", 1)[0]
    import jax

    return jax.random.fold_in(seed, data)


def _is_numpy_key(key: spec.RandomState) -> bool:
    return isinstance(key, list | tuple | int) or (
        isinstance(key, np.ndarray | np.generic) and key.dtype != np.uint32
    )


def _hashed_keys(text: str, count: int) -> np.ndarray:
    # A hash costs a microsecond or two; seeding a NumPy RandomState costs over a hundred.
    words = np.frombuffer(hashlib.shake_128(text.encode()).digest(8 * count), "<u4")
    return (words >> 1).astype(np.int32).reshape(count, 2)
