"""The transformer in Flax, with the benchmark's parameter names."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from algoperf.workloads.jax_dropout import dropout
from algoperf.workloads.wmt import base
from algoperf.workloads.wmt.base import Architecture

Rate: TypeAlias = float | Array

_SHARES_OF_A_CACHE = 1 / 6, 1 / 3, 2 / 3, 1
_XAVIER = nn.initializers.xavier_uniform()
_Dense = functools.partial(
    nn.Dense, kernel_init=_XAVIER, bias_init=nn.initializers.normal(base.BIAS_STDDEV)
)
_Projection = functools.partial(nn.DenseGeneral, kernel_init=_XAVIER, use_bias=False)


class Memory(NamedTuple):
    """What attention reads, [row, head, position, channel]."""

    keys: Array
    values: Array


class Attention(nn.Module):
    architecture: Architecture

    def setup(self) -> None:
        width, heads = self.architecture.width, self.architecture.heads
        self.query, self.key, self.value = (_Projection((heads, width // heads)) for _ in range(3))
        self.out = _Projection(width, axis=(-2, -1))

    def memory(self, x: Array) -> Memory:
        return Memory(self.key(x).swapaxes(1, 2), self.value(x).swapaxes(1, 2))

    def __call__(
        self, x: Array, memory: Memory, mask: Array, rate: Rate, filled: int | Array | None = None
    ) -> Array:
        """`filled` says how much of a cache is in use."""
        queries = self.query(x).swapaxes(1, 2) * self.architecture.score_scale

        def mix(length: int) -> Array:
            keys, values = (array[:, :, :length] for array in memory)
            scores = jnp.where(mask[:, None, :, :length], queries @ keys.mT, base.BLOCKED)
            return dropout(self, nn.softmax(scores), rate) @ values

        length = mask.shape[-1]
        if filled is None:
            return self.out(mix(length).swapaxes(1, 2))
        # Shapes cannot follow the search, so it takes the shortest of a few that will do.
        lengths = [math.ceil(length * share) for share in _SHARES_OF_A_CACHE]
        branches = [functools.partial(mix, length) for length in lengths]
        mixed = jax.lax.switch((jnp.array(lengths) < filled).sum(), branches)
        return self.out(mixed.swapaxes(1, 2))


class Mlp(nn.Module):
    architecture: Architecture

    @nn.compact
    def __call__(self, x: Array, rate: Rate) -> Array:
        settings = self.architecture
        hidden = getattr(nn, settings.activation)(_Dense(settings.mlp_width)(x))
        if settings.glu:
            hidden *= _Dense(settings.mlp_width)(x)
        return _Dense(settings.width)(dropout(self, hidden, rate))


class Layer(nn.Module):
    """With two kinds of attention it is the decoder's, and with one the encoder's."""

    architecture: Architecture
    kinds_of_attention: int

    def setup(self) -> None:
        count = self.kinds_of_attention
        self.attention = [
            Attention(self.architecture, name=f"MultiHeadDotProductAttention_{index}")
            for index in range(count)
        ]
        self.mlp = Mlp(self.architecture, name="MlpBlock_0")
        self.norms = [_norm(f"LayerNorm_{index}") for index in range(count + 1)]

    def __call__(
        self,
        x: Array,
        masks: Sequence[Array],
        rate: Rate,
        source: Memory | None = None,
        cache: Memory | None = None,
        slot: int | Array = 0,
    ) -> tuple[Array, Memory]:
        """With a cache, the new keys and values go there, from `slot` on."""
        y = self._before(0, x)
        memory, filled = self.attention[0].memory(y), None
        if cache is not None:
            write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=slot, axis=2)
            memory, filled = jax.tree.map(write, cache, memory), slot + x.shape[1]
        x = self._after(0, x, self.attention[0](y, memory, masks[0], rate, filled), rate)
        if source is not None:
            x = self._after(
                1, x, self.attention[1](self._before(1, x), source, masks[1], rate), rate
            )
        return self._after(-1, x, self.mlp(self._before(-1, x), rate), rate), memory

    def _before(self, index: int, x: Array) -> Array:
        return self.norms[index](x) if self.architecture.pre_ln else x

    def _after(self, index: int, x: Array, branch: Array, rate: Rate) -> Array:
        x += dropout(self, branch, rate)
        return x if self.architecture.pre_ln else self.norms[index](x)


class Stack(nn.Module):
    architecture: Architecture
    kinds_of_attention: int
    prefix: str

    def setup(self) -> None:
        self.layers = [
            Layer(self.architecture, self.kinds_of_attention, name=f"{self.prefix}block_{index}")
            for index in range(self.architecture.layers)
        ]
        self.norm = _norm(f"{self.prefix}_layernorm")

    def finish(self, x: Array) -> Array:
        return self.norm(x) if self.architecture.pre_ln else x


class Transformer(nn.Module):
    architecture: Architecture

    def setup(self) -> None:
        settings = self.architecture
        self.shared_embedding = nn.Embed(
            settings.vocab_size, settings.width, embedding_init=nn.initializers.normal(1.0)
        )
        self.encoder = Stack(settings, 1, "encoder")
        self.decoder = Stack(settings, 2, "encoderdecoder")

    def __call__(self, batch: Mapping[str, Array], rate: Rate) -> Array:
        shifted = jnp.pad(batch["targets"][:, :-1], ((0, 0), (1, 0)))
        masks = (
            jnp.tril(base.may_see(batch, "targets", "targets")),
            base.may_see(batch, "targets", "inputs"),
        )
        sources = self.encode(batch, rate)
        x, _ = self.decode(shifted, batch.get("targets_position"), sources, masks, rate)
        return self.logits(x)

    def encode(self, batch: Mapping[str, Array], rate: Rate) -> list[Memory]:
        """The source's keys and values, for each layer of the decoder."""
        x = self._embed(batch["inputs"], batch.get("inputs_position"), rate)
        masks = [base.may_see(batch, "inputs", "inputs")]
        for layer in self.encoder.layers:
            x, _ = layer(x, masks, rate)
        x = self.encoder.finish(x)
        return [layer.attention[1].memory(x) for layer in self.decoder.layers]

    def decode(
        self,
        tokens: Array,
        positions: Array | None,
        sources: Sequence[Memory],
        masks: Sequence[Array],
        rate: Rate,
        caches: Sequence[Memory] | None = None,
        slot: int | Array = 0,
    ) -> tuple[Array, list[Memory]]:
        """`masks` says what each token sees of the target, and of the source."""
        x, memories = self._embed(tokens, positions, rate), []
        for index, layer in enumerate(self.decoder.layers):
            cache = caches[index] if caches else None
            x, memory = layer(x, masks, rate, sources[index], cache, slot)
            memories.append(memory)
        return self.decoder.finish(x), memories

    def logits(self, x: Array) -> Array:
        return self.shared_embedding.attend(x / math.sqrt(x.shape[-1]))

    def _embed(self, tokens: Array, positions: Array | None, rate: Rate) -> Array:
        table = jnp.asarray(self.architecture.position_table())
        added = table[: tokens.shape[1]] if positions is None else table[positions]
        return dropout(self, self.shared_embedding(tokens) + added, rate)


def _norm(name: str) -> Callable[[Array], Array]:
    return nn.LayerNorm(base.NORM_EPSILON, name=name)
