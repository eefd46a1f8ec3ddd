"""Greedy decoding, and word errors: as the benchmark counts them, and as everyone else does."""

from collections.abc import Sequence

import numpy as np

BLANK = 0


def collapse(best: np.ndarray) -> np.ndarray:
    """The tokens that one utterance's best class of each real frame stands for."""
    return best[(np.diff(best, prepend=BLANK) != 0) & (best != BLANK)]


def benchmark_words(text: str) -> list[str]:
    """The benchmark splits a tensor's printed form, not its text, and its targets assume so."""
    return f"tf.Tensor({text.encode()!r}, shape=(), dtype=string)".split()


def edit_distance(first: Sequence[str], second: Sequence[str]) -> int:
    above = list(range(len(second) + 1))
    for count, word in enumerate(first, 1):
        row = [count]
        for index, other in enumerate(second):
            row.append(min(above[index] + (word != other), above[index + 1] + 1, row[-1] + 1))
        above = row
    return above[-1]


def count_errors(target: str, hypothesis: str) -> dict[str, int]:
    words, plain_words = benchmark_words(target), target.split()
    return {
        "errors": edit_distance(words, benchmark_words(hypothesis)),
        "words": len(words),
        "plain_errors": edit_distance(plain_words, hypothesis.split()),
        "plain_words": len(plain_words),
    }
