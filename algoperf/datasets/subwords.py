"""SentencePiece models, which turn text into tokens for speech and for translation."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece

from algoperf.errors import InputError

UNKNOWN, END = 0, 2

_MAX_FILE_BYTES = 2**26


class Tokenizer:
    hint: str
    """A sentence that tells the user how to replace a file that is refused."""

    def __init__(self, path: Path) -> None:
        self._processor = sentencepiece.SentencePieceProcessor()
        try:
            size = min(path.stat().st_size, _MAX_FILE_BYTES)
            with path.open("rb") as file:
                self._processor.load_from_serialized_proto(file.read(size))
        except (OSError, RuntimeError) as error:
            problem = getattr(error, "strerror", None) or "it is not a SentencePiece model"
            raise InputError(f"Cannot read the tokenizer {path}: {problem}. {self.hint}") from None
        self.pieces: list[str] = self._processor.id_to_piece(list(range(len(self._processor))))
        special = self._processor.unk_id(), self._processor.eos_id()
        if special != (UNKNOWN, END) or len(self.pieces) > 2**16:
            raise InputError(
                f"The tokenizer {path} must have at most 65,536 pieces, with id {UNKNOWN} for "
                f"unknown text and id {END} for the end. {self.hint}"
            )

    def encode(self, text: str | Sequence[str]) -> list[Any]:
        """The tokens of a sentence, or of each of several. The last token is `END`."""
        return self._processor.encode(text, add_eos=True, num_threads=1)

    def decode(self, tokens: Sequence[int] | np.ndarray) -> str:
        # A tokenizer of little text has fewer pieces than the model has classes.
        known = [int(token) if token < len(self.pieces) else UNKNOWN for token in tokens]
        return self._processor.decode(known)


def train(sentences: Iterable[str], pieces: int, **options: Any) -> bytes:
    """A unigram model, with fewer `pieces` only if the text is too short for them."""
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences),
            model_writer=model,
            vocab_size=pieces,
            character_coverage=1.0,
            hard_vocab_limit=False,
            minloglevel=2,
            **options,
        )
    except RuntimeError as error:
        raise InputError(
            f"No tokenizer can be trained on this text ({error}). Give one sentence a line."
        ) from None
    return model.getvalue()
