"""Which PyTorch weights are which JAX weights."""

from collections.abc import Iterator

import numpy as np

from algoperf.definitions import Definition
from algoperf.workloads import links
from algoperf.workloads.criteo1tb.base import CHUNKS, Architecture


def linear_layers(architecture: Architecture) -> list[str]:
    """The PyTorch names of the linear layers, in the order of use."""
    bottom, top = len(architecture.mlp_bottom_dims), len(architecture.mlp_top_dims)
    if architecture.use_resnet:
        stacks = (("bot_mlp", bottom), ("top_mlp", top))
        return [f"{stack}.{index}.module.0" for stack, count in stacks for index in range(count)]
    # The numbers count the ReLUs and norms too, and the dropout before the output layer.
    stride = 3 if architecture.use_layer_norm else 2
    return [
        *(f"bot_mlp.{stride * index}" for index in range(bottom)),
        *(f"top_mlp.{stride * index + (index == top - 1)}" for index in range(top)),
    ]


def weight_links(definition: Definition) -> Iterator[links.Link]:
    architecture = Architecture.of(definition)
    yield links.Link(
        tuple(f"embedding_chunk_{index}" for index in range(CHUNKS)),
        ("params/embedding_table",),
        lambda *chunks: [np.concatenate(chunks)],
        lambda table: np.split(table, CHUNKS),
    )
    layers = linear_layers(architecture)
    for index, name in enumerate(layers):
        yield from links.layer(name, f"Dense_{index}")
    if architecture.use_layer_norm:
        places = (name.split(".") for name in layers[:-1])
        norms = [f"{stack}.{int(number) + 2}" for stack, number in places]
        norms.insert(len(architecture.mlp_bottom_dims), "embed_ln")
        for index, name in enumerate(norms):
            yield from links.norm(name, f"LayerNorm_{index}")
