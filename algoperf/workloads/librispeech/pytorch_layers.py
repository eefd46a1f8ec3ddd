"""The layers that both speech models use, in PyTorch. In `paddings`, 1 marks a padded position."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional

from algoperf.definitions import Definition
from algoperf.workloads.librispeech import base, features


def masked(x: Tensor, paddings: Tensor) -> Tensor:
    """Zero at padded frames. It selects, since a product would let NaN through."""
    return torch.where(paddings[..., None] == 0, x, 0)


def linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def output_layer(config: Definition) -> nn.Linear:
    layer = linear(config.width, config.classes)
    layer.bias.detach().copy_(torch.from_numpy(base.output_bias(config)))
    return layer


class LogMel(nn.Module):
    """From [example, sample] of 16-bit values to normalised [example, frame, mel bin]."""

    window: Tensor
    filters: Tensor
    mean: Tensor
    stddev: Tensor

    def __init__(self) -> None:
        super().__init__()
        tables = {
            "window": features.hann_window(),
            "filters": features.mel_filters(),
            "mean": features.MEAN,
            "stddev": features.STDDEV,
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(table), persistent=False)

    def forward(self, audio: Tensor, paddings: Tensor) -> tuple[Tensor, Tensor]:
        signal = torch.where(paddings == 0, audio, 0) / features.FULL_SCALE
        frames = signal.unfold(1, features.FRAME_SPAN, features.HOP)[..., : features.WINDOW]
        earlier = torch.cat([frames[..., :1], frames[..., :-1]], dim=-1)
        emphasised = frames - features.PREEMPHASIS * earlier
        spectrum = torch.fft.rfft(emphasised * self.window, features.FFT_SIZE)
        # Energies span more than half precision holds.
        with torch.autocast(audio.device.type, enabled=False):
            energy = (spectrum.real.square() + spectrum.imag.square()) @ self.filters
        normalised = (energy.clamp(min=features.ENERGY_FLOOR).log() - self.mean) / self.stddev
        return normalised, paddings[:, :: features.HOP][:, : frames.shape[1]]


class SpecAugment(nn.Module):
    def __init__(self, frequency_masks: int, time_masks: int) -> None:
        super().__init__()
        self._frequency_masks, self._time_masks = frequency_masks, time_masks

    def forward(self, x: Tensor, paddings: Tensor) -> Tensor:
        _, frames, bins = x.shape
        lengths = (1 - paddings).sum(dim=1)
        widest = min(features.FREQUENCY_MASK_BINS, bins)
        in_time = _spans(self._time_masks, features.TIME_MASK_SHARE * lengths, lengths, frames)
        in_frequency = _spans(self._frequency_masks, widest, torch.full_like(lengths, bins), bins)
        return x.masked_fill(in_time[:, :, None] | in_frequency[:, None, :], 0)


def _spans(count: int, widest: Tensor | int, lengths: Tensor, size: int) -> Tensor:
    """[example, position]: whether one of `count` random spans within `lengths` covers it."""
    for_width, for_start = torch.rand(2, count, len(lengths), device=lengths.device)
    widths = (for_width * widest).floor()
    starts = (for_start * (lengths - widths + 1)).floor()
    offsets = torch.arange(size, device=lengths.device) - starts[..., None]
    return ((offsets >= 0) & (offsets < widths[..., None])).any(dim=0)


class SpeechModel(nn.Module):
    """The start of both models: features, and their augmentation."""

    def __init__(self, config: Definition) -> None:
        super().__init__()
        self.preprocessor = LogMel() if config.log_mel else None
        masks = config.freq_mask_count, config.time_mask_count
        self.specaug = SpecAugment(*masks) if config.use_specaug else None

    def front_end(self, x: Tensor, paddings: Tensor) -> tuple[Tensor, Tensor]:
        if self.preprocessor:
            x, paddings = self.preprocessor(x, paddings)
        if self.specaug and self.training:
            x = self.specaug(x, paddings)
        return x, paddings


class HalvingConvolution(nn.Module):
    """Halves the time and the frequency of [example, channel, time, frequency]."""

    def __init__(self, inputs: int, outputs: int, activation: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.kernel = nn.Parameter(nn.init.xavier_uniform_(torch.empty(outputs, inputs, 3, 3)))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self._activation = activation

    def forward(self, x: Tensor, paddings: Tensor) -> tuple[Tensor, Tensor]:
        # TensorFlow's "SAME": an even axis is padded at its end only.
        x = functional.pad(x, (x.shape[3] % 2, 1, x.shape[2] % 2, 1))
        x = self._activation(functional.conv2d(x, self.kernel, self.bias, stride=2))
        paddings = paddings[:, ::2]
        return masked(x, paddings[:, None]), paddings


class Subsample(nn.Module):
    """A quarter of the frames. Each model adds the linear layer, under a name of its own."""

    def __init__(self, config: Definition, activation: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.conv1 = HalvingConvolution(1, config.width, activation)
        self.conv2 = HalvingConvolution(config.width, config.width, activation)
        self._frame_size = config.width * math.ceil(base.feature_bins(config) / 4)

    def convolve(self, x: Tensor, paddings: Tensor) -> tuple[Tensor, Tensor]:
        x, paddings = self.conv2(*self.conv1(x[:, None], paddings))
        return x.permute(0, 2, 3, 1).flatten(2), paddings


class LayerNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.zeros(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        gain = 1 + self.scale
        return functional.layer_norm(x, gain.shape, gain, self.bias, base.LAYER_NORM_EPSILON)


class MaskedBatchNorm(nn.Module):
    """BatchNorm over the real frames of [example, frame, channel]; padded frames come out as 0.

    It is not one of PyTorch's own BatchNorm classes, so tools that replace those leave it alone.
    """

    running_mean: Tensor
    running_var: Tensor
    _gain_name: str
    _pools_ranks: bool

    def __init__(self, width: int, momentum: float | Tensor = 0.001) -> None:
        super().__init__()
        self.register_parameter(self._gain_name, nn.Parameter(torch.zeros(width)))
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_var", torch.ones(width))
        self.momentum = momentum

    def forward(self, x: Tensor, paddings: Tensor) -> Tensor:
        x = x.to(self.bias.dtype)  # Under autocast, sums over a whole batch would overflow.
        if self.training:
            mean, variance = self._batch_statistics(x, paddings)
            if not self._is_frozen():
                self.running_mean.lerp_(mean.detach(), self.momentum)
                self.running_var.lerp_(variance.detach(), self.momentum)
        else:
            mean, variance = self.running_mean, self.running_var
        gain = (1 + getattr(self, self._gain_name)) * (variance + base.BATCH_NORM_EPSILON).rsqrt()
        return masked(torch.addcmul(self.bias, masked(x, paddings) - mean, gain), paddings)

    def _is_frozen(self) -> bool:
        # The update is skipped, because a momentum of zero times infinity would be NaN.
        is_zero = not isinstance(self.momentum, Tensor) and self.momentum == 0
        return is_zero or hasattr(self, "momentum_backup")

    def _batch_statistics(self, x: Tensor, paddings: Tensor) -> tuple[Tensor, Tensor]:
        sums = masked(x, paddings).sum(dim=(0, 1))
        totals = self._pooled(torch.cat([sums, (1 - paddings).sum()[None]]))
        count = totals[-1].detach().clamp(min=1)
        mean = totals[:-1] / count
        return mean, self._pooled(masked(x - mean, paddings).square().sum(dim=(0, 1))) / count

    def _pooled(self, x: Tensor) -> Tensor:
        return _SumOverRanks.apply(x) if self._pools_ranks and dist.is_initialized() else x


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        total = x.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _SumOverRanks.apply(gradient)
