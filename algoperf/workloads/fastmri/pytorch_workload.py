"""The U-Net, in PyTorch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from algoperf import spec
from algoperf.workloads import pytorch_base
from algoperf.workloads.fastmri import base
from algoperf.workloads.pytorch_base import lecun_normal_


def _activation(config: base.Architecture) -> nn.Module:
    return nn.Tanh() if config.use_tanh else nn.LeakyReLU(base.LEAKY_SLOPE, inplace=True)


def _instance_norm(channels: int) -> nn.Module:
    return nn.InstanceNorm2d(channels, base.INSTANCE_NORM_EPSILON)


class ChannelDropout(nn.Module):
    def forward(self, x: Tensor, rate: float) -> Tensor:
        return functional.dropout2d(x, rate, self.training)


class ConvBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, config: base.Architecture) -> None:
        super().__init__()
        self.conv_layers = nn.ModuleList()
        for channels in (inputs, outputs):
            conv = lecun_normal_(nn.Conv2d(channels, outputs, 3, padding=1, bias=False))
            norm = (
                nn.GroupNorm(1, outputs, base.LAYER_NORM_EPSILON)
                if config.use_layer_norm
                else _instance_norm(outputs)
            )
            self.conv_layers.extend([conv, norm, _activation(config), ChannelDropout()])

    def forward(self, x: Tensor, rate: float) -> Tensor:
        for layer in self.conv_layers:
            x = layer(x, rate) if isinstance(layer, ChannelDropout) else layer(x)
        return x


class TransposeConvBlock(nn.Module):
    def __init__(self, outputs: int, config: base.Architecture) -> None:
        super().__init__()
        conv = lecun_normal_(nn.ConvTranspose2d(2 * outputs, outputs, 2, stride=2, bias=False))
        self.layers = nn.Sequential(conv, _instance_norm(outputs), _activation(config))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


class LastBlock(nn.Sequential):
    def forward(self, x: Tensor, rate: float) -> Tensor:  # type: ignore[override]
        return self[1](self[0](x, rate))


class UNet(nn.Module):
    def __init__(self, config: base.Architecture) -> None:
        super().__init__()
        widths = [config.width * 2**level for level in range(config.levels)]
        self.down_sample_layers = nn.ModuleList(
            ConvBlock(inputs, outputs, config)
            for inputs, outputs in zip([1, *widths[:-1]], widths, strict=True)
        )
        self.conv = ConvBlock(widths[-1], 2 * widths[-1], config)
        self.up_conv = nn.ModuleList(ConvBlock(2 * width, width, config) for width in widths[::-1])
        self.up_conv[-1] = LastBlock(self.up_conv[-1], lecun_normal_(nn.Conv2d(widths[0], 1, 1)))
        self.up_transpose_conv = nn.ModuleList(
            TransposeConvBlock(width, config) for width in widths[::-1]
        )

    def forward(self, images: Tensor, dropout_rate: float = 0.0) -> Tensor:
        x, skips = images[:, None], []
        for block in self.down_sample_layers:
            skips.append(block(x, dropout_rate))
            x = functional.avg_pool2d(skips[-1], 2)
        x = self.conv(x, dropout_rate)
        for enlarge, block in zip(self.up_transpose_conv, self.up_conv, strict=True):
            x, skip = enlarge(x), skips.pop()
            if x.shape != skip.shape:
                x = functional.pad(x, (0, skip.shape[3] % 2, 0, skip.shape[2] % 2), "reflect")
            x = block(torch.cat([x, skip], dim=1), dropout_rate)
        return x[:, 0]


class Workload(base.Reconstruction, pytorch_base.PytorchWorkload):
    model_class = UNet

    def is_output_params(self, param_key: spec.ParameterKey) -> bool:
        last = f"up_conv.{self.num_pool_layers - 1}.1"
        return param_key in (f"{last}.weight", f"{last}.bias")
