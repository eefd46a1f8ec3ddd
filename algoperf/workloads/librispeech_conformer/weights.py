"""Which PyTorch weights are which JAX weights."""

from collections.abc import Iterator

from algoperf.definitions import Definition
from algoperf.workloads import links
from algoperf.workloads.librispeech.weights import first_and_last_layers, layer_norm


def weight_links(definition: Definition) -> Iterator[links.Link]:
    model = definition.model
    yield from first_and_last_layers("linear")
    yield from layer_norm("ln", "")
    for index in range(model.blocks):
        pytorch, jax = f"conformers.{index}", f"ConformerBlock_{index}"
        yield from _feed_forward(f"{pytorch}.ff1", f"{jax}/FeedForwardModule_0")
        yield from _attention(f"{pytorch}.mhsa", f"{jax}/MultiHeadedSelfAttention_0", model.heads)
        yield from _convolution(f"{pytorch}.conv", f"{jax}/ConvolutionBlock_0")
        yield from _feed_forward(f"{pytorch}.ff2", f"{jax}/FeedForwardModule_1")
        if model.use_post_layer_norm:
            yield from layer_norm(f"{pytorch}.ln", jax)


def _feed_forward(pytorch: str, jax: str) -> Iterator[links.Link]:
    yield from layer_norm(f"{pytorch}.ln", jax)
    for index in range(2):
        yield from links.layer(f"{pytorch}.linear{index + 1}", f"{jax}/Dense_{index}")


def _attention(pytorch: str, jax: str, heads: int) -> Iterator[links.Link]:
    yield from layer_norm(f"{pytorch}.ln", jax)
    pytorch, jax = f"{pytorch}.self_attention", f"{jax}/MultiHeadDotProductAttention_0"
    projections = [f"{jax}/{name}" for name in ("query", "key", "value")]
    yield from links.into_heads(f"{pytorch}.in_proj", projections, heads)
    yield from links.out_of_heads(f"{pytorch}.out_proj", f"{jax}/out", heads)
    yield links.same(f"{pytorch}.qs.scale", f"params/{jax}/QueryScaler_0/scale")


def _convolution(pytorch: str, jax: str) -> Iterator[links.Link]:
    yield from layer_norm(f"{pytorch}.ln", jax)
    for index in range(3):
        yield from links.layer(f"{pytorch}.lin{index + 1}", f"{jax}/Dense_{index}")
    yield from links.layer(f"{pytorch}.conv1", f"{jax}/Conv_0", bias=False)
    yield from links.batch_norm(f"{pytorch}.bn", f"{jax}/BatchNorm_0", gain="scale")
