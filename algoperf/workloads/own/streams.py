"""Reads a data set that has no index, in a way that can be repeated."""

import contextlib
import itertools
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

_T = TypeVar("_T")


def is_stream(dataset: Any) -> bool:
    """`IterableDataset` has a `__getitem__` in PyTorch and at Hugging Face, but is a stream."""
    is_indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    is_declared = any(base.__name__ == "IterableDataset" for base in type(dataset).__mro__)
    return isinstance(dataset, Iterable) and (is_declared or not is_indexed)


def epochs(make: Callable[[], Any], max_items: int | None) -> Iterator[Iterator[Any]]:
    """Yields one pass over the data set after another, without end."""
    dataset = make()
    for epoch in itertools.count():
        if epoch and isinstance(dataset, Iterator):
            dataset = make()
        if hasattr(dataset, "set_epoch"):
            dataset.set_epoch(epoch)
        yield itertools.islice(dataset, max_items)


def seeded(items: Iterator[_T], seed: int) -> Iterator[_T]:
    """Gives the stream its own global random state, so that dropout and evals change no item."""
    with generators_kept(seed):
        restore = _saved_generators()
    while True:
        with generators_kept():
            restore()
            drawn = list(itertools.islice(items, 1))
            restore = _saved_generators()
        if not drawn:
            return
        yield drawn[0]


@contextlib.contextmanager
def generators_kept(seed: int | None = None) -> Iterator[None]:
    """Restores the CPU's global random generators afterwards. With a seed, it first seeds them."""
    restore = _saved_generators()
    if seed is not None:
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        restore()


def _saved_generators() -> Callable[[], None]:
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()

    def restore() -> None:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch:
            torch.set_rng_state(states[2])

    return restore
