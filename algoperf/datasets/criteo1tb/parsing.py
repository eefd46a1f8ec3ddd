"""From lines of the click logs to model inputs, a block of lines at a time.

A field of up to 8 bytes is handled as one little-endian 64-bit word, so no step loops over rows.
"""

import math
from pathlib import Path

import numpy as np

from algoperf.errors import InputError

NUMBERS = 13
BUCKETS = (
    *(39884406, 39043, 17289, 7420, 20263, 3, 7120, 1543, 63, 38532951, 2953546, 403346, 10),
    *(2208, 11938, 155, 4, 976, 14, 39979771, 25641295, 39664984, 585935, 12972, 108, 36),
)
CATEGORIES = len(BUCKETS)
FEATURES = NUMBERS + CATEGORIES
BLOCK_BYTES = 2**19
"""With much more text in a block, the intermediate arrays would leave the processor's cache."""

_FIELDS = 1 + FEATURES
_WORD = 8
_ZEROS = np.uint64(int.from_bytes(b"0" * _WORD))
_MINUS_ONE = int.from_bytes(b"-1", "little")
_LAST_BYTES = np.array([2**64 - 256 ** (_WORD - count) for count in range(_WORD + 1)], np.uint64)
_LARGEST = float(np.finfo(np.float32).max)

_K = np.uint64(0x9AE16A3B2F90404F)
_SUFFIXES = [str(column).encode() for column in range(CATEGORIES)]
_SUFFIX_BITS = np.array([8 * len(text) for text in _SUFFIXES], np.uint64)
_SUFFIX_WORDS = np.frombuffer(b"".join(text.rjust(_WORD, b"\0") for text in _SUFFIXES), "<u8")
_MULTIPLIERS = _K + np.array([2 * (_WORD + len(text)) for text in _SUFFIXES], np.uint64)
_MODULI = np.array(BUCKETS, np.uint64)


def parse(text: bytes, path: Path, first_line: int) -> tuple[np.ndarray, np.ndarray]:
    """Float32 inputs [line, 39] and uint8 labels, of whole lines that each end in a line feed."""
    fields = _Fields(text, path, first_line)
    inputs = np.empty((len(fields.ends), FEATURES), np.float32)
    labels = _labels(fields)
    inputs[:, :NUMBERS] = np.log(1 + _numbers(fields))
    # This rounds buckets above 2^24. The benchmark's targets were reached that way.
    inputs[:, NUMBERS:] = (fingerprints(_categories(fields)) % _MODULI).astype(np.int32)
    return inputs, labels


def fingerprints(words: np.ndarray) -> np.ndarray:
    """FarmHash's Fingerprint64 of each of [line, 26] words followed by its column in decimal."""
    a = words + _K
    b = words >> _SUFFIX_BITS | _SUFFIX_WORDS
    c = _rotate_right(b, 37) * _MULTIPLIERS + a
    d = (_rotate_right(a, 25) + b) * _MULTIPLIERS
    return _mix((d ^ _mix((c ^ d) * _MULTIPLIERS)) * _MULTIPLIERS) * _MULTIPLIERS


def _rotate_right(words: np.ndarray, bits: int) -> np.ndarray:
    return words >> bits | words << (64 - bits)


def _mix(words: np.ndarray) -> np.ndarray:
    return words ^ words >> 47


class _Fields:
    """Where each field ends, how long it is, and the 8 bytes before its end: all [line, 40]."""

    def __init__(self, text: bytes, path: Path, first_line: int) -> None:
        self._text, self._path, self._first_line = text, path, first_line
        self.bytes = np.frombuffer(text, np.uint8)
        is_line_end = self.bytes == ord("\n")
        ends = np.flatnonzero(is_line_end | (self.bytes == ord("\t")))
        lines = np.count_nonzero(is_line_end)
        if len(ends) != lines * _FIELDS or not is_line_end[ends[_FIELDS - 1 :: _FIELDS]].all():
            counts = np.diff(np.flatnonzero(is_line_end[ends]), prepend=-1)
            line = int(np.argmax(counts != _FIELDS))
            raise self._error(line, f"it has {counts[line]} tab-separated fields, not {_FIELDS}")
        self.ends = ends.reshape(lines, _FIELDS)
        self.lengths = (np.diff(ends, prepend=-1) - 1).reshape(lines, _FIELDS)
        before_each_byte = np.ndarray(len(text), "<u8", bytes(_WORD) + text, strides=(1,))
        self.words = before_each_byte[self.ends]

    def text(self, line: int, field: int) -> str:
        end = self.ends[line, field]
        return self._text[end - self.lengths[line, field] : end].decode(errors="replace")

    def require(self, is_valid: np.ndarray, first_field: int, expected: str) -> None:
        if not is_valid.all():
            line, column = np.argwhere(~is_valid)[0]
            raise self.refusal(line, first_field + column, expected)

    def refusal(self, line: int, field: int, expected: str) -> InputError:
        found = self.text(line, field)[:40]
        return self._error(line, f"field {field + 1} is {found!r}, not {expected}")

    def _error(self, line: int, problem: str) -> InputError:
        return InputError(
            f"{self._path}, line {self._first_line + line:,}: {problem}. Replace the file with a "
            "sound copy."
        )


def _labels(fields: _Fields) -> np.ndarray:
    labels = (fields.words[:, :1] >> 56).astype(np.uint8) - ord("0")
    fields.require((labels <= 1) & (fields.lengths[:, :1] == 1), 0, "a label of 0 or 1")
    return labels[:, 0]


def _numbers(fields: _Fields) -> np.ndarray:
    """Missing and negative ones are 0."""
    columns = slice(1, 1 + NUMBERS)
    lengths = fields.lengths[:, columns]
    is_negative = (fields.bytes[fields.ends[:, columns] - lengths] == ord("-")) & (lengths > 1)
    digits = (fields.words[:, columns] ^ _ZEROS) & _LAST_BYTES.take(
        lengths - is_negative, mode="clip"
    )
    is_plain = _in_every_byte(digits.view(np.uint8) < 10) & (lengths <= _WORD)
    # Joins neighbouring digits into pairs, the pairs into fours, and those into one number.
    pairs = (digits * 10 + (digits >> 8)) & 0x00FF00FF00FF00FF
    fours = (pairs * 100 + (pairs >> 16)) & 0x0000FFFF0000FFFF
    numbers = (fours * 10_000 + (fours >> 32)).astype(np.int32).astype(np.float32)
    numbers[is_negative] = 0
    for line, column in np.argwhere(~is_plain):
        numbers[line, column] = max(0, _unusual_number(fields, line, 1 + column))
    return numbers


def _unusual_number(fields: _Fields, line: int, field: int) -> float:
    try:
        number = float(fields.text(line, field))
    except ValueError:
        number = math.nan
    if not abs(number) <= _LARGEST:
        raise fields.refusal(line, field, "a number")
    return number


def _categories(fields: _Fields) -> np.ndarray:
    """Missing ones are `00000000`."""
    first = 1 + NUMBERS
    words, lengths = fields.words[:, first:], fields.lengths[:, first:]
    is_missing = (lengths == 0) | ((lengths == 2) & (words >> 48 == _MINUS_ONE))
    words = np.where(is_missing, _ZEROS, words)
    letters = words.view(np.uint8)
    is_hex = _in_every_byte((letters - ord("0") < 10) | (letters - ord("a") < 6))
    is_valid = is_hex & (is_missing | (lengths == _WORD))
    fields.require(is_valid, first, "8 lower-case hexadecimal digits")
    return words


def _in_every_byte(holds: np.ndarray) -> np.ndarray:
    return holds.view(np.uint64) == 0x0101010101010101
