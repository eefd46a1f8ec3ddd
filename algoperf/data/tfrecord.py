"""Reads TFRecord files, and the `tf.train.Example` messages in them, without TensorFlow."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import google_crc32c

from algoperf.errors import InputError

_HEADER = struct.Struct("<8sI")
_CHECKSUM_BYTES = 4
_VARINT, _FIXED_64, _LENGTH_DELIMITED, _FIXED_32 = 0, 1, 2, 5
_BYTES_LIST, _FLOAT_LIST = 1, 2


def extents(path: Path) -> Iterator[tuple[int, int]]:
    """The offset and size of what `decode` takes, for each record. It reads only the headers."""
    index = offset = 0
    try:
        with path.open("rb", buffering=0) as file:
            end = os.fstat(file.fileno()).st_size
            while offset < end:
                length, checksum = _HEADER.unpack(os.pread(file.fileno(), _HEADER.size, offset))
                if checksum != _masked_checksum(length):
                    raise ValueError("its header has a wrong checksum")
                start = offset + _HEADER.size
                offset = start + int.from_bytes(length, "little") + _CHECKSUM_BYTES
                if offset > end:
                    raise ValueError("the file ends within it")
                yield start, offset - start
                index += 1
    except (OSError, ValueError, struct.error) as error:
        raise damaged(path, index, error) from None


def examples(path: Path) -> Iterator[dict[str, list[Any]]]:
    for index, (offset, size) in enumerate(extents(path)):
        try:
            yield decode(read_extent(path, offset, size))
        except (OSError, ValueError) as error:
            raise damaged(path, index, error) from None


def read_extent(path: Path | str, offset: int, size: int) -> bytes:
    """A size of -1 reads to the end."""
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(size)


def damaged(path: Path | str, index: int, error: object) -> InputError:
    return InputError(f"{path}, record {index}, is damaged ({error}). Restore the file.")


def decode(record: bytes) -> dict[str, list[Any]]:
    """Each feature's bytes, floats or integers. Raises `ValueError` on damage."""
    payload = checked_payload(record)
    try:
        entries = (
            dict(_fields(entry))
            for _, features in _fields(memoryview(payload))
            for _, entry in _fields(features)
        )
        return {str(entry[1], "utf-8"): list(_values(entry[2])) for entry in entries}
    except (IndexError, KeyError, TypeError, struct.error):
        raise ValueError("it is not a tf.train.Example") from None


def checked_payload(record: bytes) -> bytes:
    payload, checksum = record[:-_CHECKSUM_BYTES], record[-_CHECKSUM_BYTES:]
    if int.from_bytes(checksum, "little") != _masked_checksum(payload):
        raise ValueError("it has a wrong checksum")
    return payload


def message_fields(message: bytes) -> dict[int, bytes]:
    """Of any other protocol buffer: the last value of each field, by number."""
    try:
        return {number: bytes(value) for number, value in _fields(memoryview(message))}
    except (IndexError, KeyError):
        raise ValueError("it is not a protocol buffer") from None


def whole_number(value: bytes) -> int:
    return _varint(memoryview(value), 0)[0]


def _masked_checksum(content: bytes) -> int:
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def _values(feature: memoryview) -> Iterator[Any]:
    for kind, items in _fields(feature):
        for _, item in _fields(items):
            if kind == _BYTES_LIST:
                yield bytes(item)
            elif kind == _FLOAT_LIST:
                yield from struct.unpack(f"<{len(item) // 4}f", item)
            else:
                position = 0
                while position < len(item):
                    value, position = _varint(item, position)
                    yield value - 2**64 if value >= 2**63 else value


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each field's number and bytes."""
    position = 0
    while position < len(message):
        tag, start = _varint(message, position)
        number, wire_type = divmod(tag, 8)
        if wire_type == _LENGTH_DELIMITED:
            size, start = _varint(message, start)
        elif wire_type == _VARINT:
            size = _varint(message, start)[1] - start
        else:
            size = {_FIXED_32: 4, _FIXED_64: 8}[wire_type]
        if (position := start + size) > len(message):
            raise IndexError(position)
        yield number, message[start:position]


def _varint(message: memoryview, position: int) -> tuple[int, int]:
    """Its value, and the position after it."""
    value = 0
    for shift in range(0, 70, 7):
        byte, position = message[position], position + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise IndexError(position)
