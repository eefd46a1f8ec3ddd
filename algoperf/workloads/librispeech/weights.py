"""Which PyTorch weights are which JAX weights, in the parts that both models have."""

from collections.abc import Iterator

from algoperf.workloads import links


def layer_norm(pytorch: str, jax_parent: str) -> Iterator[links.Link]:
    return links.norm(pytorch, f"{jax_parent}/LayerNorm_0".lstrip("/"), gain="scale")


def first_and_last_layers(subsampling_linear: str) -> Iterator[links.Link]:
    for index in range(2):
        jax = f"Subsample_0/Conv2dSubsampling_{index}"
        yield from links.layer(f"subsample.conv{index + 1}", jax, weight="kernel")
    yield from links.layer(f"subsample.{subsampling_linear}", "Subsample_0/Dense_0")
    yield from links.layer("lin", "Dense_0")
