"""From a slice's k-space to the model's blurred input, and from an image to k-space."""

import functools

import numpy as np

_CLIP = 6
_NOISE = 0.01
_INTENSITY = 2e-4  # This is about that of a real scan.
# Philox-4x32-10 (Salmon et al. 2011), started as TensorFlow starts it for the seed (0, 0).
_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY = (0xDD5B9083, 0xDF7A3EF6)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_COUNTER_TAIL = (0, 0x33DA8054, 0xFF2F51A8)
_WORD = 2**32
_MANTISSA = 2**23


@functools.cache
def eval_draws(count: int) -> np.ndarray:
    """The uniform numbers behind the mask of every validation and test slice."""
    words = [word for block in range(-(-count // 4)) for word in _philox(block)]
    return (np.array(words[:count]) % _MANTISSA / _MANTISSA).astype(np.float32)


def _philox(block: int) -> tuple[int, int, int, int]:
    (c0, c1, c2, c3), (k0, k1) = (block, *_COUNTER_TAIL), _KEY
    for _ in range(_ROUNDS):
        high_a, low_a = divmod(_MULTIPLIERS[0] * c0, _WORD)
        high_b, low_b = divmod(_MULTIPLIERS[1] * c2, _WORD)
        c0, c1, c2, c3 = high_b ^ c1 ^ k0, low_b, high_a ^ c3 ^ k1, low_a
        k0, k1 = (k0 + _KEY_STEPS[0]) % _WORD, (k1 + _KEY_STEPS[1]) % _WORD
    return c0, c1, c2, c3


def column_mask(draws: np.ndarray, center_fraction: float, acceleration: float) -> np.ndarray:
    """The central columns, and enough random ones to keep 1 in `acceleration` on average."""
    width = len(draws)
    central = int(center_fraction * width)
    mask = draws < np.float32((width / acceleration - central) / (width - central))
    start = (width - central + 1) // 2
    mask[start : start + central] = True
    return mask


def magnitude(kspace: np.ndarray, shape: tuple[int, ...], mask: np.ndarray) -> np.ndarray:
    """The centre of the image. An axis at a time, to skip the columns and rows that are dropped."""
    kept = _centre_of_transform(kspace.T[mask], shape[0])
    rows = np.zeros((shape[0], len(mask)), kept.dtype)
    rows[:, mask] = kept.T
    return np.abs(_centre_of_transform(rows, shape[1]))


def _centre_of_transform(lines: np.ndarray, size: int) -> np.ndarray:
    from scipy import fft

    whole = fft.fftshift(fft.ifft(fft.ifftshift(lines, 1), norm="ortho", overwrite_x=True), 1)
    start = (whole.shape[1] - size) // 2
    return whole[:, start : start + size]


def example(kspace: np.ndarray, target: np.ndarray, mask: np.ndarray) -> dict[str, np.ndarray]:
    image = magnitude(kspace, target.shape, mask)
    mean, std = image.mean(), image.std()
    if not (0 < std < np.inf and np.isfinite(target).all()):
        raise ValueError("it is blank, or not finite")
    inputs, targets = (((plane - mean) / std).clip(-_CLIP, _CLIP) for plane in (image, target))
    return {"inputs": inputs, "targets": targets, "mean": mean, "std": std}


def simulate(images: np.ndarray, random: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
    """The k-space and the targets of [slice, row, column] in 0..1, with a phase and noise."""
    count, side, _ = images.shape
    # As in the real scans, the field of view is twice as tall as the image, and a little wider.
    field = np.pad(images, [(0, 0), (side // 2,) * 2, (side // 8,) * 2])
    slopes = random.uniform(-np.pi, np.pi, (count, 2)) / side
    phase = np.tensordot(slopes, np.indices(field.shape[1:]), 1)
    noise = random.normal(0, _NOISE, (2, *field.shape))
    signal = _INTENSITY * (field * np.exp(1j * phase) + noise[0] + 1j * noise[1])
    spectrum = np.fft.fft2(np.fft.ifftshift(signal, (1, 2)), norm="ortho")
    measured = np.fft.fftshift(spectrum, (1, 2))
    unmasked = np.ones(measured.shape[-1], bool)
    return measured, np.stack([magnitude(plane, (side, side), unmasked) for plane in measured])
