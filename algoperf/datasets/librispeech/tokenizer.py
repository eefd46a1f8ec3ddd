"""Text to tokens and back, with SentencePiece."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import sentencepiece

from algoperf.errors import InputError

FILE_NAME = "spm_model.vocab"
"""The benchmark's name for it, although it is the binary model."""
PIECES = 1024
UNKNOWN, END = 0, 2

_MAX_TRAINING_CHARACTERS = 10**7
_MAX_FILE_BYTES = 2**26


class Tokenizer:
    def __init__(self, path: Path) -> None:
        self._processor = sentencepiece.SentencePieceProcessor()
        try:
            with path.open("rb") as file:
                self._processor.load_from_serialized_proto(file.read(_MAX_FILE_BYTES))
        except (OSError, RuntimeError) as error:
            problem = getattr(error, "strerror", None) or "it is not a SentencePiece model"
            raise InputError(
                f"Cannot read the tokenizer {path}: {problem}. Give the {FILE_NAME} that belongs "
                "to the data as --librispeech_tokenizer_vocab_path."
            ) from None
        self.pieces: list[str] = self._processor.id_to_piece(list(range(len(self._processor))))
        if (self._processor.unk_id(), self._processor.eos_id()) != (UNKNOWN, END):
            raise InputError(
                f"The tokenizer {path} must have id {UNKNOWN} for unknown text and id {END} for "
                "the end, as SentencePiece's defaults give. Use the benchmark's."
            )

    def encode(self, text: str) -> list[int]:
        return [*self._processor.encode(text), END]

    def decode(self, tokens: Sequence[int]) -> str:
        # A tokenizer of little text has fewer pieces than the model has classes.
        known = [token if token < len(self.pieces) else UNKNOWN for token in tokens]
        return self._processor.decode(known)


def train(lines: Iterable[str], pieces: int) -> bytes:
    """A unigram model, with fewer `pieces` only if the text is too short for them."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter("\n".join(lines)[:_MAX_TRAINING_CHARACTERS].split("\n")),
        model_writer=model,
        model_type="unigram",
        vocab_size=pieces,
        character_coverage=1.0,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    return model.getvalue()
