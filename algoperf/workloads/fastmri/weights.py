"""Which PyTorch weights are which JAX weights."""

from collections.abc import Iterator

from algoperf.definitions import Definition
from algoperf.workloads import links


def weight_links(definition: Definition) -> Iterator[links.Link]:
    levels = definition.model.levels
    last = f"up_conv.{levels - 1}"
    blocks = [
        *(f"down_sample_layers.{level}" for level in range(levels)),
        "conv",
        *(f"up_conv.{level}" for level in range(levels - 1)),
        f"{last}.0",
    ]
    for number, block in enumerate(blocks):
        ours, theirs = f"{block}.conv_layers", f"ConvBlock_{number}"
        for index in range(2):
            yield from links.layer(f"{ours}.{4 * index}", f"{theirs}/Conv_{index}", bias=False)
            if definition.model.use_layer_norm:
                yield from links.norm(f"{ours}.{4 * index + 1}", f"{theirs}/LayerNorm_{index}")
    for level in range(levels):
        yield links.Link(
            (f"up_transpose_conv.{level}.layers.0.weight",),
            (f"params/TransposeConvBlock_{level}/ConvTranspose_0/kernel",),
            lambda array: [array.transpose(2, 3, 0, 1)[::-1, ::-1]],
            lambda array: [array[::-1, ::-1].transpose(2, 3, 0, 1)],
        )
    yield from links.layer(f"{last}.1", "Conv_0")
