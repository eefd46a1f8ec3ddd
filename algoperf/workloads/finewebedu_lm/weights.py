"""Which PyTorch weights are which JAX weights."""

from collections.abc import Iterator

from algoperf.definitions import Definition
from algoperf.workloads import links


def weight_links(definition: Definition) -> Iterator[links.Link]:
    yield links.same("embed_tokens.weight", "params/embed/embedding")
    yield links.same("out_norm.weight", "params/out_ln/scale")
    for layer in range(definition.model.layers):
        pytorch, jax = f"layers.{layer}", f"blocks_{layer}"
        attention = f"{jax}/CausalAttn_0"
        parts = [f"{attention}/{name}" for name in ("query", "key", "value")]
        yield from links.into_heads(
            f"{pytorch}.attn.w_qkv", parts, definition.model.heads, bias=False
        )
        yield from links.layer(f"{pytorch}.attn.w_out", f"{attention}/attn_out_proj", bias=False)
        yield links.same(f"{pytorch}.attn.attn_scale", f"params/{attention}/attn_scale")
        for index, norm in enumerate(("attn_norm", "mlp_norm")):
            yield links.same(f"{pytorch}.{norm}.weight", f"params/{jax}/RMSNorm_{index}/scale")
            names = f"{pytorch}.mlp.fc{index + 1}", f"{jax}/Mlp_0/Dense_{index}"
            yield from links.layer(*names, bias=False)
