"""The Conformer (Gulati et al. 2020) as the benchmark has it. Only `BatchNorm` is public.

Attributes have the benchmark's names and order, because submissions select parameters by them.
"""

import functools

import torch
from torch import Tensor, nn
from torch.nn import functional

from algoperf.definitions import Definition
from algoperf.workloads.librispeech import base, features
from algoperf.workloads.librispeech import pytorch_layers as layers
from algoperf.workloads.librispeech.pytorch_layers import LayerNorm, linear, masked

__all__ = ["BatchNorm"]


class BatchNorm(layers.MaskedBatchNorm):
    """Each rank normalises with the statistics of its own examples."""

    _gain_name = "scale"
    _pools_ranks = False


class Subsample(layers.Subsample):
    def __init__(self, config: Definition) -> None:
        super().__init__(config, functional.relu)
        self.linear = linear(self._frame_size, config.width)

    def forward(self, x: Tensor, paddings: Tensor, dropout_rate: float) -> tuple[Tensor, Tensor]:
        x, paddings = self.convolve(x, paddings)
        x = self.linear(x)
        x = x + _positions(x.shape[1], x.shape[2], x.device)
        return functional.dropout(x, dropout_rate, self.training), paddings


@functools.lru_cache(maxsize=8)
def _positions(frames: int, width: int, device: torch.device) -> Tensor:
    return torch.from_numpy(features.position_table(frames, width)).to(device)


class FeedForward(nn.Module):
    def __init__(self, config: Definition) -> None:
        super().__init__()
        self.ln = LayerNorm(config.width)
        self.linear1 = linear(config.width, config.feed_forward_factor * config.width)
        self.activation = nn.GELU("tanh") if config.use_gelu else nn.SiLU()
        self.linear2 = linear(config.feed_forward_factor * config.width, config.width)

    def forward(self, x: Tensor, paddings: Tensor) -> Tensor:
        # Frames do not mix here, so the benchmark's mask on the hidden layer would change nothing.
        return masked(self.linear2(self.activation(self.linear1(self.ln(x)))), paddings)


class QueryScaler(nn.Module):
    def __init__(self, head_width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.zeros(head_width))

    def forward(self, queries: Tensor) -> Tensor:
        return queries * (base.QUERY_SCALE * functional.softplus(self.scale))


class Attention(nn.Module):
    def __init__(self, config: Definition) -> None:
        super().__init__()
        self.in_proj = linear(config.width, 3 * config.width)
        self.out_proj = linear(config.width, config.width)
        self.qs = QueryScaler(config.width // config.heads)
        self._heads, self._temperature = config.heads, config.attention_temperature

    def forward(self, x: Tensor, paddings: Tensor) -> Tensor:
        by_head = self.in_proj(x).unflatten(-1, (3, self._heads, -1))
        queries, keys, values = by_head.permute(2, 0, 3, 1, 4)
        real_keys = paddings[:, None, None, :] == 0
        x = functional.scaled_dot_product_attention(self.qs(queries), keys, values, real_keys)
        # The benchmark's "temperature" scales the result, not the logits.
        return self.out_proj(x.transpose(1, 2).flatten(2) * self._temperature)


class SelfAttention(nn.Module):
    def __init__(self, config: Definition) -> None:
        super().__init__()
        self.ln = LayerNorm(config.width)
        self.self_attention = Attention(config)

    def forward(self, x: Tensor, paddings: Tensor) -> Tensor:
        return self.self_attention(self.ln(x), paddings)


class Convolution(nn.Module):
    def __init__(self, config: Definition) -> None:
        super().__init__()
        width = config.width
        self.ln = LayerNorm(width)
        self.lin1 = linear(width, width)
        self.lin2 = linear(width, width)
        self.conv1 = nn.Conv1d(width, width, base.KERNEL, padding="same", groups=width, bias=False)
        nn.init.xavier_uniform_(self.conv1.weight)
        self.bn = BatchNorm(width, config.batch_norm_momentum)
        self.activation = nn.GELU() if config.use_gelu else nn.SiLU()
        self.lin3 = linear(width, width)

    def forward(self, x: Tensor, paddings: Tensor) -> Tensor:
        x = self.ln(x)
        x = masked(self.lin1(x) * self.lin2(x).sigmoid(), paddings)
        x = self.conv1(x.transpose(1, 2)).transpose(1, 2)
        return self.lin3(self.activation(self.bn(x, paddings)))


class Block(nn.Module):
    def __init__(self, config: Definition) -> None:
        super().__init__()
        self.ff1 = FeedForward(config)
        self.mhsa = SelfAttention(config)
        self.conv = Convolution(config)
        self.ff2 = FeedForward(config)
        self.ln = LayerNorm(config.width) if config.use_post_layer_norm else nn.Identity()

    def forward(self, x: Tensor, paddings: Tensor, dropout_rate: float) -> Tensor:
        for branch, share in ((self.ff1, 0.5), (self.mhsa, 1), (self.conv, 1), (self.ff2, 0.5)):
            update = functional.dropout(branch(x, paddings), dropout_rate, self.training)
            x = x.add(update, alpha=share)
        return self.ln(x)


class Conformer(layers.SpeechModel):
    def __init__(self, config: Definition) -> None:
        super().__init__(config)
        self.subsample = Subsample(config)
        self.conformers = nn.ModuleList(Block(config) for _ in range(config.blocks))
        self.ln = LayerNorm(config.width)
        self.lin = layers.output_layer(config)

    def forward(
        self, inputs: Tensor, paddings: Tensor, dropout_rate: float = base.DROPOUT_RATE
    ) -> tuple[Tensor, Tensor]:
        x, paddings = self.subsample(*self.front_end(inputs, paddings), dropout_rate)
        for block in self.conformers:
            x = block(x, paddings, dropout_rate)
        return self.lin(self.ln(x)), paddings
