"""What is fixed in the transformer, for both frameworks."""

import numpy as np

LAYER_NORM_EPSILON = 1e-6
MLP_BIAS_STDDEV = 1e-6

_TEMPERATURE = 10_000


def position_code(rows: int, columns: int, width: int) -> np.ndarray:
    """[token, feature]: sines and cosines of the column, then of the row."""
    frequencies = _TEMPERATURE ** -np.linspace(0, 1, width // 4)
    y, x = (np.outer(axis, frequencies) for axis in np.indices((rows, columns)))
    return np.hstack([np.sin(x), np.cos(x), np.sin(y), np.cos(y)]).astype(np.float32)
