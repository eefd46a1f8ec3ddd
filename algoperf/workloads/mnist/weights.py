"""Which PyTorch weights are which JAX weights."""

from collections.abc import Iterator

from algoperf.definitions import Definition
from algoperf.workloads import links


def weight_links(definition: Definition) -> Iterator[links.Link]:
    yield from links.layer("net.layer1", "Dense_0")
    yield from links.layer("net.layer2", "Dense_1")
