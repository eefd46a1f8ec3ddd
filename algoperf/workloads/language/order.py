"""The order of training examples, for sets too large to list."""

import functools

import numpy as np

from algoperf.data import stream

BLOCK = 2**16


class BufferedOrder:
    """Endless epochs, each the stored order after a seeded shuffle buffer.

    The buffer runs empty after every `BLOCK` examples, so that any stretch can be worked out
    alone, in memory that does not depend on `examples`. A buffer of 0 shuffles a block completely.
    """

    def __init__(self, examples: int, buffer: int, seed: int) -> None:
        self._examples = examples

        @functools.lru_cache(maxsize=2)
        def block(epoch: int, first: int) -> np.ndarray:
            generator = np.random.default_rng([seed, epoch, first])
            return first + stream.shuffled(min(BLOCK, examples - first), buffer, generator)

        self._block = block

    def take(self, start: int, count: int) -> np.ndarray:
        pieces, stop = [], start + count
        while start < stop:
            epoch, place = divmod(start, self._examples)
            skipped = place % BLOCK
            pieces.append(self._block(epoch, place - skipped)[skipped : skipped + stop - start])
            start += len(pieces[-1])
        return np.concatenate(pieces)
