"""DeepSpeech 2 (Amodei et al. 2016) as the benchmark has it. Only `BatchNorm` is public.

Attributes have the benchmark's names and order, because submissions select parameters by them.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import rnn

from algoperf.definitions import Definition
from algoperf.workloads.librispeech import base
from algoperf.workloads.librispeech import pytorch_layers as layers
from algoperf.workloads.librispeech.pytorch_layers import LayerNorm, linear, masked

__all__ = ["BatchNorm"]


class BatchNorm(layers.MaskedBatchNorm):
    """The statistics are those of the global batch: all ranks must make each train-mode call."""

    _gain_name = "weight"
    _pools_ranks = True


class Subsample(layers.Subsample):
    def __init__(self, config: Definition) -> None:
        super().__init__(config, torch.tanh if config.use_tanh else torch.relu)
        self.lin = linear(self._frame_size, config.width)

    def forward(self, x: Tensor, paddings: Tensor, dropout_rate: float) -> tuple[Tensor, Tensor]:
        x, paddings = self.convolve(x, paddings)
        return functional.dropout(self.lin(x), dropout_rate, self.training), paddings


class NormalisedLayer(nn.Module):
    def __init__(self, config: Definition) -> None:
        super().__init__()
        self._has_layer_norm = config.layernorm_everywhere
        if self._has_layer_norm:
            self.normalization_layer = LayerNorm(config.width)
        else:
            self.bn_normalization_layer = BatchNorm(config.width, config.batch_norm_momentum)

    def normalise(self, x: Tensor, paddings: Tensor) -> Tensor:
        if self._has_layer_norm:
            return self.normalization_layer(x)
        return self.bn_normalization_layer(x, paddings)


class Recurrent(NormalisedLayer):
    def __init__(self, config: Definition) -> None:
        super().__init__(config)
        self.lstm = nn.LSTM(config.width, config.width // 2, batch_first=True, bidirectional=True)

    def forward(self, x: Tensor, paddings: Tensor, lengths: Tensor) -> Tensor:
        x = self.normalise(x, paddings)
        # cuDNN fuses packed sequences. The CPU's fused kernel takes only whole ones.
        if x.is_cpu:
            return masked(run_unpacked(self.lstm, x, lengths), paddings)
        return masked(run_packed(self.lstm, x, lengths, paddings), paddings)


def run_packed(lstm: nn.LSTM, x: Tensor, lengths: Tensor, paddings: Tensor) -> Tensor:
    # Left to sort the examples itself, packing would copy their order to the device and back.
    order = (paddings != 0).sum(dim=1).argsort(stable=True)
    longest_first = lengths.sort(descending=True).values
    packed = rnn.pack_padded_sequence(x.index_select(0, order), longest_first, batch_first=True)
    x, _ = rnn.pad_packed_sequence(lstm(packed)[0], batch_first=True, total_length=x.shape[1])
    return x.index_select(0, order.argsort())


# On most CPUs, the fused kernel has no half precision.
@torch.autocast("cpu", enabled=False)
def run_unpacked(lstm: nn.LSTM, x: Tensor, lengths: Tensor) -> Tensor:
    """The same at real frames: the backward direction reads each example's real frames reversed."""
    x = x.type_as(next(lstm.parameters()))
    examples, frames, _ = x.shape
    zeros = [x.new_zeros(1, examples, lstm.hidden_size)] * 2
    order = (lengths[:, None] - 1 - torch.arange(frames)) % frames

    def reverse(x: Tensor) -> Tensor:
        return x.gather(1, order[..., None].expand_as(x))

    def one_way(x: Tensor, weights: list[Any]) -> Tensor:
        return torch.lstm(
            x, zeros, weights, True, 1, 0.0, lstm.training, bidirectional=False, batch_first=True
        )[0]

    forward, backward = lstm.all_weights
    return torch.cat([one_way(x, forward), reverse(one_way(reverse(x), backward))], dim=-1)


class FeedForward(NormalisedLayer):
    def __init__(self, config: Definition) -> None:
        super().__init__(config)
        self.lin = linear(config.width, config.width)
        self.activation = nn.Tanh() if config.use_tanh else nn.ReLU()

    def forward(self, x: Tensor, paddings: Tensor, dropout_rate: float) -> Tensor:
        x = masked(self.activation(self.lin(self.normalise(x, paddings))), paddings)
        return functional.dropout(x, dropout_rate, self.training)


class DeepSpeech(layers.SpeechModel):
    def __init__(self, config: Definition) -> None:
        super().__init__(config)
        self.subsample = Subsample(config)
        self.lstms = nn.ModuleList(Recurrent(config) for _ in range(config.recurrent_layers))
        self.ffns = nn.ModuleList(FeedForward(config) for _ in range(config.feed_forward_layers))
        self.ln = LayerNorm(config.width) if config.enable_decoder_layer_norm else nn.Identity()
        self.lin = layers.output_layer(config)
        self._is_residual = config.enable_residual_connections

    def forward(
        self, inputs: Tensor, paddings: Tensor, dropout_rate: float = base.DROPOUT_RATE
    ) -> tuple[Tensor, Tensor]:
        x, paddings = self.subsample(*self.front_end(inputs, paddings), dropout_rate)
        # Packing wants them on the host, and above 0. One copy serves all layers.
        lengths = (paddings == 0).sum(dim=1).clamp(min=1).cpu()
        for layer in self.lstms:
            x = self._join(x, layer(x, paddings, lengths))
        for layer in self.ffns:
            x = self._join(x, layer(x, paddings, dropout_rate))
        return self.lin(self.ln(x)), paddings

    def _join(self, x: Tensor, update: Tensor) -> Tensor:
        return x + update if self._is_residual else update
