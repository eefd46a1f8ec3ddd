"""Which PyTorch weights are which JAX weights."""

import itertools
from collections.abc import Iterator

from algoperf.definitions import Definition
from algoperf.workloads import links
from algoperf.workloads.ogbg.base import Architecture


def weight_links(definition: Definition) -> Iterator[links.Link]:
    architecture = Architecture.of(definition)
    for kind in ("node", "edge"):
        yield from links.layer(f"{kind}_embedder", f"{kind}_embedding")
    blocks = itertools.product(
        range(architecture.num_message_passing_steps),
        ("edge", "node", "global"),
        range(len(architecture.hidden_dims)),
    )
    for number, (step, kind, index) in enumerate(blocks):
        update = f"graph_network.{step}.update_{kind}_fn"
        yield from links.layer(f"{update}.dense_{index}", f"Dense_{number}")
        yield from links.norm(f"{update}.norm_{index}", f"LayerNorm_{number}")
    yield from links.layer("decoder", f"Dense_{architecture.blocks}")
