"""One photograph: where it lies, and how it is decoded. Worker processes run this."""

import contextlib
import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from algoperf.data import tfrecord
from algoperf.errors import InputError

WHOLE_FILE = -1
"""This size means that the photograph fills its file."""
IN_THE_RECORD = -1
"""This label means that the bytes are a TFRecord's, which holds the label and the image."""
SUFFIXES = (".jpeg", ".jpg", ".png", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".webp")

_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP")


class StoredPhoto(NamedTuple):
    path: str
    offset: int
    size: int
    label: int
    number: int
    """The number of the record within its file."""

    def read(self) -> tuple[Image.Image, int]:
        place = "" if self.size == WHOLE_FILE else f", record {self.number},"
        with _naming_damage(self.path + place):
            with open(self.path, "rb") as file:
                file.seek(self.offset)
                content, label = file.read(self.size), self.label
            if label == IN_THE_RECORD:
                example = tfrecord.decode(content)
                (content,), (label,) = example["image"], example["label"]
            image = _open(content)
            image.load()
            return image if image.mode == "RGB" else image.convert("RGB"), label


class DecodedPhoto(NamedTuple):
    pixels: np.ndarray
    label: int

    def read(self) -> tuple[Image.Image, int]:
        return Image.fromarray(self.pixels), self.label


def require_sound(content: bytes, name: object) -> None:
    with _naming_damage(name):
        image = _open(content)
        image.draft(None, (1, 1))  # A JPEG is still read to its end, in a fraction of the time.
        image.load()


def _open(content: bytes) -> Image.Image:
    """The content decides the format, since some files named .JPEG are of another."""
    return Image.open(io.BytesIO(content), formats=_FORMATS)


@contextlib.contextmanager
def _naming_damage(name: object) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, SyntaxError, Image.DecompressionBombError) as error:
        reason = "not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"{name} is damaged ({reason}). Replace it with a whole copy.") from None
