"""Text to tokens and back, with one SentencePiece model for both languages."""

import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import sentencepiece

from algoperf.errors import InputError

FILE_NAME = "wmt_sentencepiece_model"
PIECES = 32_000
UNKNOWN, END = 0, 2
TOKEN = np.dtype("<u2")

_TRAINING_BYTES = 10**7
_MAX_FILE_BYTES = 2**26


class Tokenizer:
    def __init__(self, path: Path) -> None:
        self._processor = sentencepiece.SentencePieceProcessor()
        cure = "Restore it, or remove it to have one trained."
        try:
            size = min(path.stat().st_size, _MAX_FILE_BYTES)
            with path.open("rb") as file:
                self._processor.load_from_serialized_proto(file.read(size))
        except (OSError, RuntimeError) as error:
            problem = getattr(error, "strerror", None) or "it is not a SentencePiece model"
            raise InputError(f"Cannot read the tokenizer {path}: {problem}. {cure}") from None
        self.pieces = len(self._processor)
        special = self._processor.unk_id(), self._processor.eos_id()
        if special != (UNKNOWN, END) or self.pieces > 2**16:
            raise InputError(
                f"The tokenizer {path} must have at most 65,536 pieces, with id {UNKNOWN} for "
                f"unknown text and id {END} for the end. {cure}"
            )

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        return self._processor.encode(sentences, add_eos=True, num_threads=1)

    def decode(self, tokens: np.ndarray) -> str:
        """Up to the first end id. With none, the benchmark keeps only the first token."""
        kept = tokens[: (tokens == END).argmax() + 1]
        # A tokenizer of little text has fewer pieces than the model has classes.
        return self._processor.decode(np.where(kept < self.pieces, kept, UNKNOWN).tolist())


def training_text(pairs: Iterable[Sequence[str]]) -> Iterator[str]:
    written = 0
    for pair in pairs:
        yield from pair
        written += sum(len(sentence.encode()) + 1 for sentence in pair)
        if written >= _TRAINING_BYTES:
            return


def train(pairs: Iterable[Sequence[str]], pieces: int) -> bytes:
    """A unigram model, with fewer `pieces` only if the text is too short for them."""
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=training_text(pairs),
            model_writer=model,
            vocab_size=pieces,
            character_coverage=1.0,
            hard_vocab_limit=False,
            minloglevel=2,
        )
    except RuntimeError as error:
        raise InputError(
            f"No tokenizer can be trained on these pairs ({error}). Give one sentence a line."
        ) from None
    return model.getvalue()
