"""What the transformer has in both frameworks: its settings and its position code."""

import dataclasses

import numpy as np

from algoperf.definitions import Definition
from algoperf.workloads.images.base import ImageClassification
from algoperf.workloads.model_settings import ModelSettings, require, setting

LAYER_NORM_EPSILON = 1e-6
MLP_BIAS_STDDEV = 1e-6

TEMPERATURE = 10_000


@dataclasses.dataclass(frozen=True)
class Architecture(ModelSettings):
    classes: int
    width: int
    mlp_width: int
    blocks: int
    heads: int
    patch_size: int
    use_glu: bool
    use_post_layer_norm: bool
    use_map: bool

    def __post_init__(self) -> None:
        for field in ("classes", "blocks", "heads", "patch_size"):
            require(getattr(self, field) > 0, field, "above 0")
        divides = self.width % 4 == 0 and self.width % self.heads == 0
        require(divides, "width", "a multiple of 4 and of model.heads")


class Transformer(ImageClassification):
    architecture_class = Architecture
    output_layer = "head"

    use_glu = setting("use_glu")
    use_post_layer_norm = setting("use_post_layer_norm")
    use_map = setting("use_map")
    # The ResNet's. The benchmark shows them here too, where they do nothing.
    use_silu = use_gelu = False
    bn_init_scale = 0.0

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        divides = self.crop_size % self.architecture.patch_size == 0
        require(divides, "patch_size", "a divisor of data.crop_size")


def position_code(rows: int, columns: int, width: int) -> np.ndarray:
    """[token, feature]: sines and cosines of the column, then of the row."""
    frequencies = TEMPERATURE ** -np.linspace(0, 1, width // 4)
    y, x = (np.outer(axis, frequencies) for axis in np.indices((rows, columns)))
    return np.hstack([np.sin(x), np.cos(x), np.sin(y), np.cos(y)]).astype(np.float32)
