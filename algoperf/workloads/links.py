"""The words in which a workload says which PyTorch weights are which JAX weights.

A JAX path starts with its collection, as in `params/Dense_0/kernel`. The helpers that link a whole
layer take its path without that.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np


class Link(NamedTuple):
    """Arrays that hold the same numbers. Both functions are linear, and map arrays to a list."""

    pytorch: tuple[str, ...]
    jax: tuple[str, ...]
    to_jax: Callable[..., Sequence[np.ndarray]]
    to_pytorch: Callable[..., Sequence[np.ndarray]]


def same(pytorch: str, jax: str) -> Link:
    return Link((pytorch,), (jax,), lambda array: [array], lambda array: [array])


def kernel(pytorch: str, jax: str) -> Link:
    """From [out, in, *window] to [*window, in, out]: a linear layer's or a convolution's."""
    return Link(
        (pytorch,),
        (jax,),
        lambda array: [np.moveaxis(array, (0, 1), (-1, -2))],
        lambda array: [np.moveaxis(array, (-1, -2), (0, 1))],
    )


def layer(pytorch: str, jax: str, bias: bool = True, weight: str = "weight") -> Iterator[Link]:
    """A linear layer or a convolution."""
    yield kernel(f"{pytorch}.{weight}", f"params/{jax}/kernel")
    if bias:
        yield same(f"{pytorch}.bias", f"params/{jax}/bias")


def norm(pytorch: str, jax: str, gain: str = "weight") -> Iterator[Link]:
    yield same(f"{pytorch}.{gain}", f"params/{jax}/scale")
    yield same(f"{pytorch}.bias", f"params/{jax}/bias")


def batch_norm(pytorch: str, jax: str, gain: str = "weight") -> Iterator[Link]:
    yield from norm(pytorch, jax, gain)
    yield same(f"{pytorch}.running_mean", f"batch_stats/{jax}/mean")
    yield same(f"{pytorch}.running_var", f"batch_stats/{jax}/var")


def stacked(pytorch: str, jax: Sequence[str], heads: int | None = None) -> Link:
    """A weight or bias whose row blocks are layers of their own in JAX, each perhaps by head."""

    def to_jax(array: np.ndarray) -> list[np.ndarray]:
        blocks = np.split(array.T, len(jax), axis=-1)
        return (
            [block.reshape(*block.shape[:-1], heads, -1) for block in blocks] if heads else blocks
        )

    def to_pytorch(*blocks: np.ndarray) -> list[np.ndarray]:
        flat = [block.reshape(*block.shape[:-2], -1) for block in blocks] if heads else blocks
        return [np.concatenate(flat, axis=-1).T]

    return Link((pytorch,), tuple(jax), to_jax, to_pytorch)


def into_heads(pytorch: str, jax: Sequence[str], heads: int, bias: bool = True) -> Iterator[Link]:
    """One linear layer that makes queries, keys or values: as many of them as `jax` names."""
    yield stacked(f"{pytorch}.weight", [f"params/{name}/kernel" for name in jax], heads)
    if bias:
        yield stacked(f"{pytorch}.bias", [f"params/{name}/bias" for name in jax], heads)


def out_of_heads(pytorch: str, jax: str, heads: int, bias: bool = True) -> Iterator[Link]:
    """The linear layer after attention, whose JAX kernel is [head, channel, out]."""
    yield Link(
        (f"{pytorch}.weight",),
        (f"params/{jax}/kernel",),
        lambda array: [array.T.reshape(heads, -1, len(array))],
        lambda array: [array.reshape(-1, array.shape[-1]).T],
    )
    if bias:
        yield same(f"{pytorch}.bias", f"params/{jax}/bias")
