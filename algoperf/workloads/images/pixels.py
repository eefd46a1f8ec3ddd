"""From bytes of colour to a model's inputs."""

import numpy as np

from algoperf.definitions import Definition


class Normaliser:
    """For images of [example, row, column, channel]."""

    def __init__(self, definition: Definition, full_scale: float) -> None:
        """`full_scale` is white, in the units of the definition's mean and deviation."""
        # Both are tiled to a whole row, since NumPy is several times slower along an axis of 3.
        in_levels = np.multiply([definition.train_mean, definition.train_stddev], 255 / full_scale)
        rows = np.tile(in_levels[:, None], (1, definition.data.crop_size, 1))
        self._mean, self._stddev = rows.astype(np.float32)

    def __call__(self, images: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        out = np.subtract(images, self._mean, out=out)
        return np.divide(out, self._stddev, out=out)
