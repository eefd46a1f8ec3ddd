"""The plan of a residual network, from which both frameworks build theirs."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from algoperf.definitions import Definition
from algoperf.workloads import links
from algoperf.workloads.images.base import ImageClassification
from algoperf.workloads.model_settings import ModelSettings, require, setting

BATCH_NORM_EPSILON = 1e-5
BATCH_NORM_MOMENTUM = 0.1
"""The share of a batch's value in an update."""
CLASSIFIER_STDDEV = 0.01

_EXPANSION = 4


@dataclasses.dataclass(frozen=True)
class Architecture(ModelSettings):
    classes: int
    width: int
    stages: tuple[int, ...]
    bottleneck: bool
    strided_stem: bool
    bn_init_scale: float
    use_silu: bool
    use_gelu: bool

    def __post_init__(self) -> None:
        require(self.classes > 0, "classes", "above 0")
        require(
            not (self.use_silu and self.use_gelu), "use_silu", "false if model.use_gelu is true"
        )


class Residual(ImageClassification):
    architecture_class = Architecture

    use_silu = setting("use_silu")
    use_gelu = setting("use_gelu")
    bn_init_scale = setting("bn_init_scale")


class Conv(NamedTuple):
    """It has no bias, pads by half its size on every side, and is followed by a batch norm."""

    inputs: int
    outputs: int
    size: int
    stride: int = 1


class Block(NamedTuple):
    convs: tuple[Conv, ...]
    shortcut: Conv | None


def stem(model: Architecture) -> Conv:
    """A stem with a stride is followed by a max pool."""
    return Conv(3, model.width, 7, 2) if model.strided_stem else Conv(3, model.width, 3)


def stages(model: Architecture) -> Iterator[list[Block]]:
    inputs = model.width
    for stage, count in enumerate(model.stages):
        blocks = []
        for index in range(count):
            stride = 2 if stage and not index else 1
            blocks.append(_block(inputs, model.width * 2**stage, stride, model.bottleneck))
            inputs = blocks[-1].convs[-1].outputs
        yield blocks


def _block(inputs: int, width: int, stride: int, bottleneck: bool) -> Block:
    outputs = _EXPANSION * width if bottleneck else width
    convs = (
        (Conv(inputs, width, 1), Conv(width, width, 3, stride), Conv(width, outputs, 1))
        if bottleneck
        else (Conv(inputs, width, 3, stride), Conv(width, outputs, 3))
    )
    keeps_shape = stride == 1 and inputs == outputs
    return Block(convs, None if keeps_shape else Conv(inputs, outputs, 1, stride))


def jax_block_name(model: Architecture, number: int) -> str:
    return f"{'Bottleneck' if model.bottleneck else ''}ResNetBlock_{number}"


def weight_links(definition: Definition) -> Iterator[links.Link]:
    def conv(pytorch: str, pytorch_norm: str, scope: str, suffix: object) -> Iterator[links.Link]:
        yield from links.layer(pytorch, f"{scope}Conv_{suffix}", bias=False)
        yield from links.batch_norm(pytorch_norm, f"{scope}BatchNorm_{suffix}")

    model = Architecture.of(definition)
    yield from conv("conv1", "bn1", "", "init")
    named = (
        (f"layer{stage}.{index}", block)
        for stage, blocks in enumerate(stages(model), 1)
        for index, block in enumerate(blocks)
    )
    for number, (name, block) in enumerate(named):
        scope = jax_block_name(model, number) + "/"
        for index in range(len(block.convs)):
            yield from conv(f"{name}.conv{index + 1}", f"{name}.bn{index + 1}", scope, index)
        if block.shortcut:
            yield from conv(f"{name}.downsample.conv", f"{name}.downsample.bn", scope, "proj")
    yield from links.layer("fc", "Dense_0")
