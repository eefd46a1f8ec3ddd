"""The tokenizer of the transcripts."""

from collections.abc import Iterable

from algoperf.datasets import subwords

FILE_NAME = "spm_model.vocab"
"""The benchmark's name for it, although it is the binary model."""
PIECES = 1024

_MAX_TRAINING_CHARACTERS = 10**7


class Tokenizer(subwords.Tokenizer):
    hint = f"Give the {FILE_NAME} that belongs to the data as --librispeech_tokenizer_vocab_path."


def train(lines: Iterable[str], pieces: int) -> bytes:
    sentences = "\n".join(lines)[:_MAX_TRAINING_CHARACTERS].split("\n")
    # The model's file records the option, so leaving out this default would change its checksum.
    return subwords.train(sentences, pieces, model_type="unigram")
