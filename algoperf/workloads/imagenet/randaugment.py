"""RandAugment (Cubuk et al. 2020), at the benchmark's fixed magnitude."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

_GREY = (128, 128, 128)
_FACTOR = 1.9
_SHEAR = 0.3
_DEGREES = 30
# As shares of the side: 100 and 40 pixels of 224.
_TRANSLATION = 100 / 224
_CUTOUT_RADIUS = 40 / 224
_SOLARIZE_ADD = [level + 110 if level < 128 else level for level in range(256)] * 3

Operation = Callable[[Image.Image, np.random.Generator], Image.Image]


def _sign(generator: np.random.Generator) -> int:
    return 1 if generator.random() < 0.5 else -1


def _affine(entry: int, amount: Callable[[Image.Image], float]) -> Operation:
    """Moves one entry of the matrix from output to source positions, up or down."""

    def operation(image: Image.Image, generator: np.random.Generator) -> Image.Image:
        matrix = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0]
        matrix[entry] = _sign(generator) * amount(image)
        return image.transform(image.size, Image.Transform.AFFINE, matrix, fillcolor=_GREY)

    return operation


def _cutout(image: Image.Image, generator: np.random.Generator) -> Image.Image:
    radius = round(_CUTOUT_RADIUS * image.width)
    left, top = (int(max(0, generator.uniform(1, size) - radius)) for size in image.size)
    image = image.copy()
    image.paste(_GREY, (left, top, left + 2 * radius + 1, top + 2 * radius + 1))
    return image


OPERATIONS: dict[str, Operation] = {
    "AutoContrast": lambda image, _: ImageOps.autocontrast(image),
    "Equalize": lambda image, _: ImageOps.equalize(image),
    "Invert": lambda image, _: ImageOps.invert(image),
    "Posterize": lambda image, _: ImageOps.posterize(image, 4),
    "Solarize": lambda image, _: image,  # At this magnitude, no level reaches the threshold of 256.
    "SolarizeAdd": lambda image, _: image.point(_SOLARIZE_ADD),
    "Brightness": lambda image, _: ImageEnhance.Brightness(image).enhance(_FACTOR),
    "Color": lambda image, _: ImageEnhance.Color(image).enhance(_FACTOR),
    "Contrast": lambda image, _: ImageEnhance.Contrast(image).enhance(_FACTOR),
    "Sharpness": lambda image, _: ImageEnhance.Sharpness(image).enhance(_FACTOR),
    "Rotate": lambda image, generator: image.rotate(_sign(generator) * _DEGREES, fillcolor=_GREY),
    "ShearX": _affine(1, lambda _: _SHEAR),
    "ShearY": _affine(3, lambda _: _SHEAR),
    "TranslateX": _affine(2, lambda image: -round(_TRANSLATION * image.width)),
    "TranslateY": _affine(5, lambda image: -round(_TRANSLATION * image.height)),
    "Cutout": _cutout,
}
_CHOICES = list(OPERATIONS.values())


def randaugment(image: Image.Image, count: int, generator: np.random.Generator) -> Image.Image:
    for _ in range(count):
        image = _CHOICES[generator.integers(len(_CHOICES))](image, generator)
    return image
