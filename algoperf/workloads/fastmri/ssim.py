"""Structural similarity (Wang et al. 2004), for arrays of NumPy, PyTorch or JAX alike."""

from collections.abc import Mapping

from algoperf.spec import Tensor

WINDOW = 7

_C1, _C2 = 0.01**2, 0.03**2
_UNBIASED = WINDOW**2 / (WINDOW**2 - 1)


def ssim(outputs: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
    """The similarity of each slice to its target, after undoing the normalisation."""
    peak = batch["volume_max"] + (batch["volume_max"] == 0)
    scale, shift = ((batch[name] / peak)[:, None, None] for name in ("std", "mean"))
    x, y = outputs * scale + shift, batch["targets"] * scale + shift
    mean_x, mean_y = _window_means(x), _window_means(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    covariance = _UNBIASED * (_window_means(x * y) - product)
    variances = _UNBIASED * (_window_means(x**2 + y**2) - squares)
    local = (2 * product + _C1) * (2 * covariance + _C2) / ((squares + _C1) * (variances + _C2))
    return local.mean((1, 2)).clip(-1, 1)


def _window_means(images: Tensor) -> Tensor:
    """It uses sums, since a GPU convolves in TF32, which is too coarse for the variances."""
    rows, columns = (size - WINDOW + 1 for size in images.shape[1:])
    tall: Tensor = sum(images[:, top : top + rows] for top in range(WINDOW))
    return sum(tall[:, :, left : left + columns] for left in range(WINDOW)) / WINDOW**2
