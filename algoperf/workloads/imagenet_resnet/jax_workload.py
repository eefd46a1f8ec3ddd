"""ResNet-18 and ResNet-50, in JAX."""

import itertools

from flax import linen as nn
from jax import Array

from algoperf import spec
from algoperf.workloads.imagenet_resnet import resnet
from algoperf.workloads.images.jax_base import JaxImages


def _conv_and_norm(
    x: Array, plan: resnet.Conv, suffix: object, use_running: bool, scale: float = 1.0
) -> Array:
    window, padding = (plan.size, plan.size), plan.size // 2
    conv = nn.Conv(
        plan.outputs, window, plan.stride, padding, use_bias=False, name=f"Conv_{suffix}"
    )
    norm = nn.BatchNorm(
        use_running,
        momentum=1 - resnet.BATCH_NORM_MOMENTUM,
        epsilon=resnet.BATCH_NORM_EPSILON,
        scale_init=nn.initializers.constant(scale),
        name=f"BatchNorm_{suffix}",
    )
    return norm(conv(x))


def _activate(x: Array, config: resnet.Architecture) -> Array:
    if config.use_gelu:
        return nn.gelu(x, approximate=True)
    return nn.silu(x) if config.use_silu else nn.relu(x)


class Block(nn.Module):
    plan: resnet.Block
    config: resnet.Architecture

    @nn.compact
    def __call__(self, x: Array, use_running: bool) -> Array:
        *inner, last = self.plan.convs
        y = x
        for index, conv in enumerate(inner):
            y = _activate(_conv_and_norm(y, conv, index, use_running), self.config)
        y = _conv_and_norm(y, last, len(inner), use_running, self.config.bn_init_scale)
        if self.plan.shortcut:
            x = _conv_and_norm(x, self.plan.shortcut, "proj", use_running)
        return _activate(x + y, self.config)


class ResNet(nn.Module):
    config: resnet.Architecture

    @nn.compact
    def __call__(self, images: Array, use_running: bool) -> Array:
        config = self.config
        x = _activate(_conv_and_norm(images, resnet.stem(config), "init", use_running), config)
        if config.strided_stem:
            x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for number, plan in enumerate(itertools.chain(*resnet.stages(config))):
            x = Block(plan, config, name=resnet.jax_block_name(config, number))(x, use_running)
        spread = nn.initializers.normal(resnet.CLASSIFIER_STDDEV)
        return nn.Dense(config.classes, kernel_init=spread)(x.mean(axis=(1, 2)))


class Workload(resnet.Residual, JaxImages):
    has_batch_norm = True
    model_class = ResNet
    output_layer = "Dense_0"

    def init_variables(self, rng: Array) -> spec.ModelInitState:
        variables = dict(self.build_model().init(rng, self.blank_inputs(), True))
        return variables.pop("params"), variables
