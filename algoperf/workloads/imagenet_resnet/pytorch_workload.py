"""ResNet-18 and ResNet-50, in PyTorch."""

import collections
import functools
from collections.abc import Mapping

import torch.distributed as dist
from torch import Tensor, nn

from algoperf import pytorch_utils, spec
from algoperf.workloads import pytorch_base
from algoperf.workloads.imagenet_resnet import resnet
from algoperf.workloads.images.pytorch_base import PytorchImages


def _conv_and_norm(plan: resnet.Conv) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
    conv = nn.Conv2d(plan.inputs, plan.outputs, plan.size, plan.stride, plan.size // 2, bias=False)
    norm = nn.BatchNorm2d(plan.outputs, resnet.BATCH_NORM_EPSILON, resnet.BATCH_NORM_MOMENTUM)
    return pytorch_base.lecun_normal_(conv), norm


def _activation(config: resnet.Architecture) -> nn.Module:
    if config.use_gelu:
        return nn.GELU(approximate="tanh")
    return nn.SiLU(inplace=True) if config.use_silu else nn.ReLU(inplace=True)


class Block(nn.Module):
    def __init__(self, plan: resnet.Block, config: resnet.Architecture) -> None:
        super().__init__()
        self._names = [(f"conv{n}", f"bn{n}") for n in range(1, len(plan.convs) + 1)]
        for (conv_name, norm_name), shape in zip(self._names, plan.convs, strict=True):
            conv, norm = _conv_and_norm(shape)
            self.add_module(conv_name, conv)
            self.add_module(norm_name, norm)
        nn.init.constant_(norm.weight, config.bn_init_scale)
        self.act_fnc = _activation(config)
        self.downsample = None
        if plan.shortcut:
            conv, norm = _conv_and_norm(plan.shortcut)
            self.downsample = nn.Sequential(collections.OrderedDict(conv=conv, bn=norm))

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for index, (conv, norm) in enumerate(self._names):
            y = getattr(self, norm)(getattr(self, conv)(self.act_fnc(y) if index else y))
        y += x if self.downsample is None else self.downsample(x)
        return self.act_fnc(y)


class ResNet(nn.Module):
    def __init__(self, config: resnet.Architecture) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv_and_norm(resnet.stem(config))
        self.act_fnc = _activation(config)
        self.maxpool = nn.MaxPool2d(3, 2, 1) if config.strided_stem else nn.Identity()
        self._names = [f"layer{n}" for n in range(1, len(config.stages) + 1)]
        for name, blocks in zip(self._names, resnet.stages(config), strict=True):
            self.add_module(name, nn.Sequential(*(Block(plan, config) for plan in blocks)))
        self.fc = nn.Linear(blocks[-1].convs[-1].outputs, config.classes)
        nn.init.normal_(self.fc.weight, std=resnet.CLASSIFIER_STDDEV)
        nn.init.zeros_(self.fc.bias)

    def forward(self, images: Tensor) -> Tensor:
        x = self.maxpool(self.act_fnc(self.bn1(self.conv1(images))))
        for name in self._names:
            x = getattr(self, name)(x)
        return self.fc(x.mean(dim=(2, 3)))


class Workload(resnet.Residual, PytorchImages):
    model_class = ResNet
    output_layer = "fc"

    def model_fn(
        self,
        params: nn.Module,
        augmented_and_preprocessed_input_batch: Mapping[str, Tensor],
        model_state: None,
        mode: spec.ForwardPassMode,
        rng: spec.RandomState,
        update_batch_norm: bool,
        dropout_rate: float = 0.0,
    ) -> tuple[Tensor, None]:
        if mode == spec.ForwardPassMode.TRAIN:
            switch = pytorch_utils.update_batch_norm_fn
            params.train().apply(functools.partial(switch, update_batch_norm=update_batch_norm))
        elif update_batch_norm:
            raise ValueError("An eval cannot update batch norm statistics. Use TRAIN mode.")
        images = augmented_and_preprocessed_input_batch["inputs"]
        return pytorch_base.forward(params, mode, images), None

    def align_ranks(self, params: nn.Module) -> None:
        # Rank 0's running statistics count, as they do for DDP before each training step.
        if dist.is_initialized():
            for buffer in params.buffers():
                dist.broadcast(buffer, 0)
