"""Which PyTorch weights are which JAX weights."""

from collections.abc import Iterator, Mapping, Sequence

from algoperf.definitions import Definition
from algoperf.workloads import links

_Projections = Mapping[str, Sequence[str]]
_SELF_ATTENTION = "self_attn", {"in_proj": ("query", "key", "value")}
_SOURCE_ATTENTION = "multihead_attn", {"q_proj": ("query",), "kv_proj": ("key", "value")}
_STACKS: dict[str, tuple[str, list[tuple[str, _Projections]]]] = {
    "encoder": ("encoder", [_SELF_ATTENTION]),
    "decoder": ("encoderdecoder", [_SELF_ATTENTION, _SOURCE_ATTENTION]),
}


def weight_links(definition: Definition) -> Iterator[links.Link]:
    model = definition.model
    linear_layers = ["linear1", "linear_glu", "linear2"] if model.glu else ["linear1", "linear2"]
    yield links.same("shared_embedding.weight", "params/shared_embedding/embedding")
    for stack, (prefix, kinds) in _STACKS.items():
        if model.pre_ln:
            yield from links.norm(f"{stack}.{stack}.norm", f"{stack}/{prefix}_layernorm")
        for layer in range(model.layers):
            pytorch, jax = f"{stack}.{stack}.layers.{layer}", f"{stack}/{prefix}block_{layer}"
            for index, (name, projections) in enumerate(kinds):
                names = f"{pytorch}.{name}", f"{jax}/MultiHeadDotProductAttention_{index}"
                yield from _attention(*names, projections, model.heads)
            for index, name in enumerate(linear_layers):
                yield from links.layer(f"{pytorch}.{name}", f"{jax}/MlpBlock_0/Dense_{index}")
            for index in range(len(kinds) + 1):
                yield from links.norm(f"{pytorch}.norm{index + 1}", f"{jax}/LayerNorm_{index}")


def _attention(
    pytorch: str, jax: str, projections: _Projections, heads: int
) -> Iterator[links.Link]:
    for name, parts in projections.items():
        paths = [f"{jax}/{part}" for part in parts]
        yield from links.into_heads(f"{pytorch}.{name}", paths, heads, bias=False)
    yield from links.out_of_heads(f"{pytorch}.out_proj", f"{jax}/out", heads, bias=False)
