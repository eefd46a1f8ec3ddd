"""The language model in PyTorch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from algoperf import spec
from algoperf.data import stream
from algoperf.workloads import pytorch_base
from algoperf.workloads.finewebedu_lm import base
from algoperf.workloads.finewebedu_lm.base import Architecture

_EMBEDDING, _HEAD = "embed_tokens.weight", "lm_head.weight"
# In an eval, short rows go through in parts of this many tokens, since each call has a fixed cost.
_SHORT_ROW_TOKENS = 1024


class Attention(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.heads, width = architecture.heads, architecture.width
        self.attn_scale = nn.Parameter(torch.tensor(architecture.initial_attention_scale))
        self.w_qkv = _linear(width, 3 * width, base.STDDEV)
        self.w_out = _linear(width, width, architecture.residual_stddev)

    def forward(self, x: Tensor, rotations: Tensor) -> Tensor:
        def direction(vectors: Tensor) -> Tensor:
            # Even channels come first in queries and keys alike, so scores do not change.
            turned = torch.cat(base.rotated(vectors.float(), rotations), dim=-1)
            return (turned / (turned.norm(dim=-1, keepdim=True) + base.EPSILON)).type_as(vectors)

        queries, keys, values = self.w_qkv(x).unflatten(-1, (3, self.heads, -1)).unbind(2)
        inputs = direction(queries) * self.attn_scale, direction(keys), values
        queries, keys, values = (tensor.transpose(1, 2) for tensor in inputs)
        mixed = functional.scaled_dot_product_attention(
            queries, keys, values, is_causal=True, scale=1.0
        )
        return self.w_out(mixed.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, hidden = architecture.width, architecture.mlp_width
        self.fc1 = _linear(width, 2 * hidden, base.STDDEV)
        self.fc2 = _linear(hidden, width, architecture.residual_stddev)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(functional.glu(self.fc1(x)))


class Block(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.attn = Attention(architecture)
        self.attn_norm = nn.RMSNorm(architecture.width, base.EPSILON)
        self.mlp = Mlp(architecture)
        self.mlp_norm = nn.RMSNorm(architecture.width, base.EPSILON)

    def forward(self, x: Tensor, rotations: Tensor) -> Tensor:
        x = x + self.attn(self.attn_norm(x), rotations)
        return x + self.mlp(self.mlp_norm(x))


class Transformer(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        vocab_size, width = architecture.vocab_size, architecture.width
        self.freqs_cis = nn.Buffer(torch.tensor(architecture.rotations()), persistent=False)
        self.embed_tokens = nn.utils.skip_init(nn.Embedding, vocab_size, width)
        self.layers = nn.ModuleList(Block(architecture) for _ in range(architecture.layers))
        self.out_norm = nn.RMSNorm(width, base.EPSILON)
        self.lm_head = _linear(width, vocab_size, base.STDDEV)
        self.embed_tokens.weight = self.lm_head.weight
        self.register_state_dict_post_hook(_leave_out_head)
        self.register_load_state_dict_pre_hook(_put_back_head)

    def forward(self, tokens: Tensor, dropout_rate: float = 0.0) -> Tensor:
        """The model has no dropout."""
        x = self.embed_tokens(tokens.argmax(-1) if tokens.ndim == 3 else tokens)
        for layer in self.layers:
            x = layer(x, self.freqs_cis)
        return self.lm_head(self.out_norm(x))


def _leave_out_head(model: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """The head is tied to the embedding, so a checkpoint stores the matrix once."""
    del state[prefix + _HEAD]


def _put_back_head(model: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    if prefix + _EMBEDDING in state:
        state[prefix + _HEAD] = state[prefix + _EMBEDDING]


def _linear(fan_in: int, fan_out: int, stddev: float) -> nn.Linear:
    layer = nn.utils.skip_init(nn.Linear, fan_in, fan_out, bias=False)
    nn.init.normal_(layer.weight, std=stddev)
    return layer


class Workload(base.LanguageModelling, pytorch_base.PytorchWorkload):
    model_class = Transformer

    def lay_out(self, batch: stream.Batch) -> stream.Batch:
        return batch | {"targets": batch["targets"].astype(np.int64)}

    def in_parts(self, function: Callable[[stream.Batch], Tensor], batch: stream.Batch) -> Tensor:
        rows = max(base.EVAL_ROWS, _SHORT_ROW_TOKENS // self.definition.model.length)
        parts = zip(*(tensor.split(rows) for tensor in batch.values()), strict=True)
        return torch.cat([function(dict(zip(batch, part, strict=True))) for part in parts])

    def is_output_params(self, param_key: spec.ParameterKey) -> bool:
        return param_key in (_EMBEDDING, _HEAD)
