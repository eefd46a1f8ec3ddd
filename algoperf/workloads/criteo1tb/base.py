"""What the PyTorch and the JAX workload share: the model's settings, and the loss."""

import dataclasses
from typing import ClassVar

from algoperf import spec
from algoperf.datasets.criteo1tb import parsing
from algoperf.spec import ParameterType
from algoperf.workloads.base import DefinedWorkload
from algoperf.workloads.model_settings import ModelSettings, require, setting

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
    architecture_class = Architecture
    # In PyTorch, the benchmark types the table and the other norms as plain weights and biases.
    weight_types: ClassVar = {
        "embedding_table": ParameterType.EMBEDDING,
        "embed_ln": ParameterType.LAYER_NORM_SCALE,
        "layernorm*": ParameterType.LAYER_NORM_SCALE,
    }

    num_dense_features = parsing.NUMBERS
    vocab_size = setting("vocab_size")
    embed_dim = setting("embed_dim")
    mlp_bottom_dims = setting("mlp_bottom_dims")
    mlp_top_dims = setting("mlp_top_dims")
    use_layer_norm = setting("use_layer_norm")
    use_resnet = setting("use_resnet")
    embedding_init_multiplier = setting("embedding_init_multiplier")

    def loss_fn(
        self,
        label_batch: spec.Tensor,
        logits_batch: spec.Tensor,
        mask_batch: spec.Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, spec.Tensor]:
        """It ignores label smoothing, as the benchmark's does."""
        count = len(logits_batch)
        losses = self.binary_losses(label_batch.reshape(count), logits_batch.reshape(count))
        mask = self.arrays.ones_like(losses) if mask_batch is None else mask_batch.reshape(count)
        return self.masked_sum(losses, mask)
