"""The one tokenizer of both languages."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from algoperf.datasets import subwords

FILE_NAME = "wmt_sentencepiece_model"
PIECES = 32_000
TOKEN = np.dtype("<u2")

_TRAINING_BYTES = 10**7


class Tokenizer(subwords.Tokenizer):
    hint = "Restore it, or remove it to have one trained."

    def decode(self, tokens: Sequence[int] | np.ndarray) -> str:
        """Stops at the first end id. With none, the benchmark keeps only the first token."""
        return super().decode(tokens[: int(np.equal(tokens, subwords.END).argmax()) + 1])


def training_text(pairs: Iterable[Sequence[str]]) -> Iterator[str]:
    written = 0
    for pair in pairs:
        yield from pair
        written += sum(len(sentence.encode()) + 1 for sentence in pair)
        if written >= _TRAINING_BYTES:
            return


def train(pairs: Iterable[Sequence[str]], pieces: int) -> bytes:
    return subwords.train(training_text(pairs), pieces)
