"""Which PyTorch weights are which JAX weights."""

from collections.abc import Iterator

from algoperf.definitions import Definition
from algoperf.workloads import links


def weight_links(definition: Definition) -> Iterator[links.Link]:
    model = definition.model
    for name in ("conv_patch_extract", "pre_logits", "head"):
        yield from links.layer(name, name)
    for index in range(model.blocks):
        yield from _block(f"encoder.net.{index}", f"Transformer/encoderblock_{index}", model)
    if not model.use_post_layer_norm:
        yield from links.norm("encoder.encoder_norm", "Transformer/encoder_layernorm")
    if model.use_map:
        yield from _pooling(model.heads)


def _block(pytorch: str, jax: str, model: Definition) -> Iterator[links.Link]:
    for number in (0, 2):
        yield from links.norm(f"{pytorch}.layer_norm{number}", f"{jax}/LayerNorm_{number}")
    ours, theirs = f"{pytorch}.self_attention1", f"{jax}/MultiHeadDotProductAttention_1"
    for name in ("query", "key", "value"):
        yield from links.into_heads(f"{ours}.{name}", [f"{theirs}/{name}"], model.heads)
    yield from links.out_of_heads(f"{ours}.out", f"{theirs}/out", model.heads)
    yield from _mlp(f"{pytorch}.mlp3", f"{jax}/MlpBlock_3", model.use_glu)


def _pooling(heads: int) -> Iterator[links.Link]:
    attention = "MAPHead_0/MultiHeadDotProductAttention_0"
    yield links.same("map.probe", "params/MAPHead_0/probe")
    yield from links.into_heads("map.mha.q_proj", [f"{attention}/query"], heads)
    yield from links.into_heads(
        "map.mha.kv_proj", [f"{attention}/key", f"{attention}/value"], heads
    )
    yield from links.out_of_heads("map.mha.out_proj", f"{attention}/out", heads)
    yield from links.norm("map.layer_norm", "MAPHead_0/LayerNorm_0")
    yield from _mlp("map.mlp", "MAPHead_0/MlpBlock_0", gated=False)


def _mlp(pytorch: str, jax: str, gated: bool) -> Iterator[links.Link]:
    names = ("linear1", "glu_linear", "linear2") if gated else ("linear1", "linear2")
    for index, name in enumerate(names):
        yield from links.layer(f"{pytorch}.{name}", f"{jax}/Dense_{index}")
