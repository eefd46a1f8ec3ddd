"""The vision transformer, in PyTorch."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from algoperf.workloads import pytorch_base
from algoperf.workloads.imagenet_vit import base
from algoperf.workloads.images.pytorch_base import PytorchImages


def _linear(inputs: int, outputs: int, bias_stddev: float = base.MLP_BIAS_STDDEV) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.normal_(layer.bias, std=bias_stddev)
    return layer


def _layer_norm(config: base.Architecture) -> nn.LayerNorm:
    return nn.LayerNorm(config.width, base.LAYER_NORM_EPSILON)


def _attend(heads: int, *parts: Tensor) -> Tensor:
    queries, keys, values = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    return functional.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)


def _position_code(grid: Tensor) -> Tensor:
    """`base.position_code`, made on the device: a copy would wait for the previous step."""
    _, width, rows, columns = grid.shape
    there: dict[str, Any] = {"dtype": torch.float64, "device": grid.device}
    frequencies = base.TEMPERATURE ** -torch.linspace(0, 1, width // 4, **there)
    tokens = torch.arange(rows * columns, **there)[:, None]
    y, x = tokens // columns * frequencies, tokens % columns * frequencies
    return torch.hstack([x.sin(), x.cos(), y.sin(), y.cos()]).to(grid.dtype)


class Mlp(nn.Module):
    def __init__(self, config: base.Architecture, gated: bool) -> None:
        super().__init__()
        self.linear1 = _linear(config.width, config.mlp_width)
        self.glu_linear = _linear(config.mlp_width, config.mlp_width) if gated else None
        self.linear2 = _linear(config.mlp_width, config.width)

    def forward(self, x: Tensor, rate: float) -> Tensor:
        hidden = functional.gelu(self.linear1(x), approximate="tanh")
        if self.glu_linear is not None:
            hidden = hidden * self.glu_linear(hidden)
        return self.linear2(functional.dropout(hidden, rate))


class SelfAttention(nn.Module):
    def __init__(self, config: base.Architecture) -> None:
        super().__init__()
        self.heads = config.heads
        self.query, self.key, self.value, self.out = (
            _linear(config.width, config.width, bias_stddev=0) for _ in range(4)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.out(_attend(self.heads, self.query(x), self.key(x), self.value(x)))


class Block(nn.Module):
    def __init__(self, config: base.Architecture) -> None:
        super().__init__()
        self.norms_after = config.use_post_layer_norm
        self.layer_norm0 = _layer_norm(config)
        self.self_attention1 = SelfAttention(config)
        self.layer_norm2 = _layer_norm(config)
        self.mlp3 = Mlp(config, config.use_glu)

    def forward(self, x: Tensor, rate: float) -> Tensor:
        if self.norms_after:
            x = self.layer_norm0(x + functional.dropout(self.self_attention1(x), rate))
            return self.layer_norm2(x + functional.dropout(self.mlp3(x, rate), rate))
        x = x + functional.dropout(self.self_attention1(self.layer_norm0(x)), rate)
        return x + functional.dropout(self.mlp3(self.layer_norm2(x), rate), rate)


class Encoder(nn.Module):
    def __init__(self, config: base.Architecture) -> None:
        super().__init__()
        self.net = nn.ModuleList(Block(config) for _ in range(config.blocks))
        self.encoder_norm = nn.Identity() if config.use_post_layer_norm else _layer_norm(config)

    def forward(self, x: Tensor, rate: float) -> Tensor:
        for block in self.net:
            x = block(x, rate)
        return self.encoder_norm(x)


class CrossAttention(nn.Module):
    def __init__(self, config: base.Architecture) -> None:
        super().__init__()
        self.heads = config.heads
        self.q_proj = _linear(config.width, config.width)
        self.kv_proj = _linear(config.width, 2 * config.width)
        self.out_proj = _linear(config.width, config.width)

    def forward(self, probe: Tensor, x: Tensor) -> Tensor:
        return self.out_proj(_attend(self.heads, self.q_proj(probe), *self.kv_proj(x).chunk(2, -1)))


class AttentionPooling(nn.Module):
    def __init__(self, config: base.Architecture) -> None:
        super().__init__()
        self.probe = nn.Parameter(nn.init.xavier_uniform_(torch.empty(1, 1, config.width)))
        self.mha = CrossAttention(config)
        self.layer_norm = _layer_norm(config)
        self.mlp = Mlp(config, gated=False)

    def forward(self, x: Tensor) -> Tensor:
        pooled = self.mha(self.probe.expand(len(x), -1, -1), x)[:, 0]
        return pooled + self.mlp(self.layer_norm(pooled), 0.0)


class ViT(nn.Module):
    def __init__(self, config: base.Architecture) -> None:
        super().__init__()
        width, patch = config.width, config.patch_size
        # The layers are in the order in which the benchmark lists the parameters.
        self.pre_logits = pytorch_base.lecun_normal_(nn.Linear(width, width))
        self.conv_patch_extract = pytorch_base.lecun_normal_(nn.Conv2d(3, width, patch, patch))
        self.encoder = Encoder(config)
        self.head = nn.Linear(width, config.classes)
        self.map = AttentionPooling(config) if config.use_map else None
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, images: Tensor, dropout_rate: float = 0.0) -> Tensor:
        rate = dropout_rate if self.training else 0.0
        grid = self.conv_patch_extract(images)
        # Without `contiguous`, each residual sum would inherit the transposed layout.
        x = grid.flatten(2).transpose(1, 2).contiguous() + _position_code(grid)
        x = self.encoder(functional.dropout(x, rate), rate)
        pooled = x.mean(dim=1) if self.map is None else self.map(x)
        return self.head(self.pre_logits(pooled).tanh())


class Workload(base.Transformer, PytorchImages):
    model_class = ViT
