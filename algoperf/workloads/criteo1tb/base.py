"""What the PyTorch and the JAX workload share: the model's settings, and the metric."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from algoperf.datasets.criteo1tb import parsing
from algoperf.definitions import Definition
from algoperf.workloads.base import DefinedWorkload, EvalBatch
from algoperf.workloads.model_settings import ModelSettings, require, setting

DROPOUT_RATE = 0.0
NORM_EPSILON = 1e-6
CHUNKS = 4
"""PyTorch holds the embedding table as this many parameters."""


@dataclasses.dataclass(frozen=True)
class Architecture(ModelSettings):
    vocab_size: int
    embed_dim: int
    mlp_bottom_dims: tuple[int, ...]
    mlp_top_dims: tuple[int, ...]
    use_layer_norm: bool
    use_resnet: bool
    embedding_init_multiplier: float | None

    def __post_init__(self) -> None:
        bottom, top = self.mlp_bottom_dims, self.mlp_top_dims
        is_valid = self.vocab_size > 0 and self.vocab_size % CHUNKS == 0
        require(is_valid, "vocab_size", f"a multiple of {CHUNKS} above 0")
        require(len(top) > 1 and top[-1] == 1, "mlp_top_dims", "hidden widths, and then 1")
        if self.use_resnet:
            require(not self.use_layer_norm, "use_layer_norm", "false in the residual model")
            require(len(set(bottom)) == 1, "mlp_bottom_dims", "equal in the residual model")
            require(len(set(top[:-1])) == 1, "mlp_top_dims", "equal but for the last")
        else:
            require(self.embed_dim == bottom[-1], "embed_dim", "the last of mlp_bottom_dims")

    @property
    def embedding_scale(self) -> float:
        multiplier = self.embedding_init_multiplier
        return self.vocab_size**-0.5 if multiplier is None else multiplier


class Clicks(DefinedWorkload):
    num_dense_features = parsing.NUMBERS
    vocab_size = setting("vocab_size")
    embed_dim = setting("embed_dim")
    mlp_bottom_dims = setting("mlp_bottom_dims")
    mlp_top_dims = setting("mlp_top_dims")
    use_layer_norm = setting("use_layer_norm")
    use_resnet = setting("use_resnet")
    embedding_init_multiplier = setting("embedding_init_multiplier")

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        self.architecture = Architecture.of(definition)

    def tally(self, outputs: Mapping[str, np.ndarray], batch: EvalBatch) -> tuple[float, int]:
        return float(outputs["loss"][: batch.real].sum(dtype=np.float64)), batch.real

    def summarize(self, tallies: Sequence[tuple[float, int]]) -> dict[str, float]:
        loss, count = (math.fsum(column) for column in zip(*tallies, strict=True))
        return {"loss": loss / count}
