"""From a photograph of any size to the square that the model sees."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from algoperf.datasets.imagenet.photos import DecodedPhoto, StoredPhoto
from algoperf.workloads.imagenet.randaugment import randaugment

_ATTEMPTS = 10


class Cropping(NamedTuple):
    """The fields are those of a definition's `data`."""

    crop_size: int
    resize_size: int
    scale_ratio_range: Sequence[float]
    aspect_ratio_range: Sequence[float]
    flip: bool
    randaugment_operations: int

    def leaves_whole(self, side: int, augments: bool) -> bool:
        """Whether a square image of that side comes out as it went in."""
        is_fixed = {*self.scale_ratio_range, *self.aspect_ratio_range} == {1}
        varies = not is_fixed or self.flip or self.randaugment_operations
        return self.crop_size == self.resize_size == side and not (augments and varies)

    def central(self, image: Image.Image) -> Image.Image:
        width, height = (self.resize_size * side // min(image.size) for side in image.size)
        # Halves go to the even pixel, as in the benchmark.
        left, top = (round((side - self.crop_size) / 2) for side in (width, height))
        resized = image.resize((width, height), Image.Resampling.BILINEAR)
        return resized.crop((left, top, left + self.crop_size, top + self.crop_size))

    def augmented(self, image: Image.Image, generator: np.random.Generator) -> Image.Image:
        # The filter of `resize(box=...)` would reach outside the box.
        image = image.crop(self.random_box(*image.size, generator))
        image = image.resize((self.crop_size, self.crop_size), Image.Resampling.BILINEAR)
        if self.flip and generator.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return randaugment(image, self.randaugment_operations, generator)

    def random_box(
        self, width: int, height: int, generator: np.random.Generator
    ) -> tuple[int, int, int, int]:
        """Left, top, right and bottom."""
        narrowest, widest = self.aspect_ratio_range
        smallest, largest = self.scale_ratio_range
        for _ in range(_ATTEMPTS):
            for_area, for_ratio, across, down = generator.random(4).tolist()
            area = width * height * (smallest + for_area * (largest - smallest))
            ratio = narrowest * (widest / narrowest) ** for_ratio
            w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < w <= width and 0 < h <= height:
                left, top = int(across * (width - w + 1)), int(down * (height - h + 1))
                return left, top, left + w, top + h
        w, h = min(width, round(height * widest) or 1), min(height, round(width / narrowest) or 1)
        left, top = (width - w) // 2, (height - h) // 2
        return left, top, left + w, top + h


def cropped(
    photos: Sequence[StoredPhoto | DecodedPhoto],
    cropping: Cropping,
    seeds: Sequence[Sequence[int] | None],
) -> tuple[np.ndarray, list[int]]:
    """Returns pixels and labels. A photograph with a seed is augmented, and any other centred."""
    pixels = np.empty((len(photos), cropping.crop_size, cropping.crop_size, 3), np.uint8)
    labels = []
    for out, photo, seed in zip(pixels, photos, seeds, strict=True):
        image, label = photo.read()
        if seed is None:
            crop = cropping.central(image)
        else:
            crop = cropping.augmented(image, np.random.default_rng(seed))
        out[:] = np.asarray(crop)
        labels.append(label)
    return pixels, labels
