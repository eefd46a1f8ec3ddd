"""GPT-2's byte-level BPE: the vocabulary in Hugging Face's file, applied by tiktoken."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from algoperf import files
from algoperf.errors import InputError, missing_extra

FILE_NAME = "tokenizer.json"
END = "<|endoftext|>"


def alphabet() -> dict[str, int]:
    """The character that stands for each byte in the vocabulary: itself, if that is visible."""
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    others = [byte for byte in range(256) if byte not in visible]
    return {chr(byte): byte for byte in visible} | {
        chr(256 + index): byte for index, byte in enumerate(others)
    }


def load(path: Path) -> Callable[[str], np.ndarray]:
    """A function from text to tokens. It lets other threads run."""
    try:
        import tiktoken
        from tiktoken_ext.openai_public import r50k_pat_str
    except ImportError:
        raise missing_extra("tiktoken", "text") from None
    try:
        model, to_byte = files.read_json(path)["model"], alphabet()
        ids = dict(model["vocab"])
        pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
        # tiktoken merges in the order of the ids.
        in_order = [*to_byte, *map("".join, pairs), END]
        if len(ids) > 2**16 or [ids[piece] for piece in in_order] != list(range(len(ids))):
            raise ValueError
        ranks = {bytes(map(to_byte.__getitem__, piece)): ids[piece] for piece in in_order[:-1]}
    except (InputError, LookupError, TypeError, ValueError):
        raise InputError(
            f"{path} is not GPT-2's tokenizer, nor one of its kind. Take that file from "
            "openai-community/gpt2 on the Hugging Face Hub."
        ) from None
    encoding = tiktoken.Encoding(
        "gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={END: ids[END]}
    )
    return functools.partial(encoding.encode_to_numpy, allowed_special="all")
