"""The transformer in PyTorch, nested as the benchmark's is: submissions choose by name."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from algoperf.workloads.wmt import base
from algoperf.workloads.wmt.base import Architecture


class Cache(NamedTuple):
    """One layer's keys and values while decoding, [sentence, head, slot, channel]."""

    keys: Tensor
    values: Tensor

    def extended(self, keys: Tensor, values: Tensor, stop: int) -> tuple[Tensor, Tensor]:
        """Writes those just before slot `stop`, and returns all up to there."""
        self.keys[:, :, stop - keys.shape[2] : stop] = keys
        self.values[:, :, stop - keys.shape[2] : stop] = values
        return self.keys[:, :, :stop], self.values[:, :, :stop]


class Attention(nn.Module):
    out_proj: nn.Linear

    def __init__(self, architecture: Architecture, **blocks: int) -> None:
        """`blocks` names the projections, and says how many matrices each stacks."""
        super().__init__()
        self.architecture = architecture
        for name, count in (blocks | {"out_proj": 1}).items():
            width = architecture.width
            self.add_module(name, _linear(width, count * width, bias=False))

    def project(self, name: str, x: Tensor) -> tuple[Tensor, ...]:
        """Queries, keys or values, each [row, head, position, channel]."""
        heads = self.architecture.heads
        by_head = getattr(self, name)(x).unflatten(-1, (-1, heads, x.shape[-1] // heads))
        return by_head.permute(2, 0, 3, 1, 4).unbind()

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, rate: float
    ) -> Tensor:
        mixed = functional.scaled_dot_product_attention(
            queries, keys, values, bias, rate, scale=self.architecture.score_scale
        )
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


class SelfAttention(Attention):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, in_proj=3)

    def forward(self, x: Tensor, bias: Tensor, rate: float, cache: Cache | None = None) -> Tensor:
        queries, keys, values = self.project("in_proj", x)
        if cache:
            keys, values = cache.extended(keys, values, bias.shape[-1])
        return self.attend(queries, keys, values, bias, rate)


class SourceAttention(Attention):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, q_proj=1, kv_proj=2)

    def forward(self, x: Tensor, source: Sequence[Tensor], bias: Tensor, rate: float) -> Tensor:
        (queries,), (keys, values) = self.project("q_proj", x), source
        return self.attend(queries, keys, values, bias, rate)


class Layer(nn.Module):
    def __init__(self, architecture: Architecture, **attention: Attention) -> None:
        super().__init__()
        self.architecture = architecture
        for name, module in attention.items():
            self.add_module(name, module)
        width, hidden = architecture.width, architecture.mlp_width
        self.linear1 = _linear(width, hidden)
        self.linear_glu = _linear(width, hidden) if architecture.glu else None
        self.linear2 = _linear(hidden, width)
        for number in range(1, len(attention) + 2):
            self.add_module(f"norm{number}", nn.LayerNorm(width, base.NORM_EPSILON))

    def add(
        self, number: int, x: Tensor, branch: Callable[[Tensor], Tensor], rate: float
    ) -> Tensor:
        norm = getattr(self, f"norm{number}")
        if self.architecture.pre_ln:
            return x + functional.dropout(branch(norm(x)), rate)
        return norm(x + functional.dropout(branch(x), rate))

    def mlp(self, x: Tensor, rate: float) -> Tensor:
        hidden = getattr(torch, self.architecture.activation)(self.linear1(x))
        if self.linear_glu is not None:
            hidden = hidden * self.linear_glu(x)
        return self.linear2(functional.dropout(hidden, rate))


class EncoderLayer(Layer):
    self_attn: SelfAttention

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, self_attn=SelfAttention(architecture))

    def forward(self, x: Tensor, bias: Tensor, rate: float) -> Tensor:
        x = self.add(1, x, lambda y: self.self_attn(y, bias, rate), rate)
        return self.add(2, x, lambda y: self.mlp(y, rate), rate)


class DecoderLayer(Layer):
    self_attn: SelfAttention
    multihead_attn: SourceAttention

    def __init__(self, architecture: Architecture) -> None:
        own, source = SelfAttention(architecture), SourceAttention(architecture)
        super().__init__(architecture, self_attn=own, multihead_attn=source)

    def forward(
        self,
        x: Tensor,
        source: Sequence[Tensor],
        biases: Sequence[Tensor],
        rate: float,
        cache: Cache | None,
    ) -> Tensor:
        x = self.add(1, x, lambda y: self.self_attn(y, biases[0], rate, cache), rate)
        x = self.add(2, x, lambda y: self.multihead_attn(y, source, biases[1], rate), rate)
        return self.add(3, x, lambda y: self.mlp(y, rate), rate)


class Stack(nn.Module):
    def __init__(self, architecture: Architecture, layer: Callable[..., Layer]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layer(architecture) for _ in range(architecture.layers))
        has_norm = architecture.pre_ln
        self.norm = (nn.LayerNorm if has_norm else nn.Identity)(
            architecture.width, base.NORM_EPSILON
        )


class Transformer(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.position_table = nn.Buffer(
            torch.tensor(architecture.position_table()), persistent=False
        )
        self.shared_embedding = nn.Embedding(architecture.vocab_size, architecture.width)
        self.encoder = nn.ModuleDict({"encoder": Stack(architecture, EncoderLayer)})
        self.decoder = nn.ModuleDict({"decoder": Stack(architecture, DecoderLayer)})

    def forward(
        self, batch: Mapping[str, Tensor], dropout_rate: float = base.DROPOUT_RATE
    ) -> Tensor:
        rate = dropout_rate if self.training else 0.0
        shifted = functional.pad(batch["targets"][:, :-1], (1, 0))
        masks = (
            base.may_see(batch, "targets", "targets").tril(),
            base.may_see(batch, "targets", "inputs"),
        )
        sources = self.encode(batch, rate)
        return self.logits(
            self.decode(shifted, batch.get("targets_position"), sources, masks, rate)
        )

    def encode(self, batch: Mapping[str, Tensor], rate: float) -> list[tuple[Tensor, ...]]:
        """The source's keys and values, for each layer of the decoder."""
        stack, decoder = _stack(self.encoder), _stack(self.decoder)
        x = self._embed(batch["inputs"], batch.get("inputs_position"), rate)
        bias = _bias(base.may_see(batch, "inputs", "inputs"), x)
        for layer in stack.layers:
            x = layer(x, bias, rate)
        x = stack.norm(x)
        return [layer.multihead_attn.project("kv_proj", x) for layer in decoder.layers]

    def decode(
        self,
        tokens: Tensor,
        positions: Tensor | int | None,
        sources: Sequence[Sequence[Tensor]],
        masks: Sequence[Tensor],
        rate: float,
        caches: Sequence[Cache] | None = None,
    ) -> Tensor:
        """`masks` says what each token sees of the target, and of the source."""
        stack, x = _stack(self.decoder), self._embed(tokens, positions, rate)
        biases = [_bias(mask, x) for mask in masks]
        for index, layer in enumerate(stack.layers):
            x = layer(x, sources[index], biases, rate, caches[index] if caches else None)
        return stack.norm(x)

    def logits(self, x: Tensor) -> Tensor:
        return functional.linear(x / math.sqrt(x.shape[-1]), self.shared_embedding.weight)

    def _embed(self, tokens: Tensor, positions: Tensor | int | None, rate: float) -> Tensor:
        places = slice(tokens.shape[1]) if positions is None else positions
        return functional.dropout(self.shared_embedding(tokens) + self.position_table[places], rate)


def _stack(holder: nn.ModuleDict) -> Any:
    return next(holder.children())


def _bias(mask: Tensor, like: Tensor) -> Tensor:
    return torch.where(mask, 0.0, base.BLOCKED).to(like.dtype)[:, None]


def _linear(fan_in: int, fan_out: int, bias: bool = True) -> nn.Linear:
    layer = nn.utils.skip_init(nn.Linear, fan_in, fan_out, bias)
    nn.init.xavier_uniform_(layer.weight)
    if bias:
        nn.init.normal_(layer.bias, std=base.BIAS_STDDEV)
    return layer
