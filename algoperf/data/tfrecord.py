"""Reads TFRecord files, and the `tf.train.Example` messages in them, without TensorFlow."""

import functools
import os
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import google_crc32c

from algoperf.errors import InputError

Example: TypeAlias = dict[str, list[Any]]
"""Each feature's bytes, floats or integers."""

_T = TypeVar("_T")
_HEADER = struct.Struct("<8sI")
_CHECKSUM_BYTES = 4
# A tf.train.Example holds a map from names to features, and a feature holds one of three lists.
_SCHEMA = """
name: "example.proto"
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
message_type { name: "Features"
  field { name: "entries" number: 1 label: LABEL_REPEATED type_name: "Entry" } }
message_type { name: "Entry"
  field { name: "name" number: 1 type: TYPE_BYTES }
  field { name: "feature" number: 2 type_name: "Feature" } }
message_type { name: "Feature"
  field { name: "strings" number: 1 type_name: "Strings" }
  field { name: "floats" number: 2 type_name: "Floats" }
  field { name: "integers" number: 3 type_name: "Integers" } }
message_type { name: "Strings"
  field { name: "values" number: 1 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "Floats"
  field { name: "values" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT } }
message_type { name: "Integers"
  field { name: "values" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
"""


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
        raise _damaged(path, index, error) from None


def read(path: Path, convert: Callable[[bytes, int], _T]) -> Iterator[_T]:
    """Applies `convert` to each record and its offset. An error names the record."""
    index = 0
    try:
        with path.open("rb") as file:
            for offset, size in extents(path):
                file.seek(offset)
                yield convert(file.read(size), offset)
                index += 1
    except (OSError, ValueError) as error:
        raise _damaged(path, index, error) from None
    except (LookupError, TypeError, AttributeError, SyntaxError) as error:
        raise _damaged(path, index, repr(error)) from None


def _damaged(path: Path, index: int, error: object) -> InputError:
    return InputError(f"{path}, record {index}, is damaged ({error}). Restore the file.")


def decode(record: bytes) -> Example:
    """Raises `ValueError` on damage."""
    example = _parse(_example_class(), checked_payload(record))
    return {
        entry.name.decode(): [
            value for _, row in entry.feature.ListFields() for value in row.values
        ]
        for entry in example.features.entries
    }


def checked_payload(record: bytes) -> bytes:
    payload, checksum = record[:-_CHECKSUM_BYTES], record[-_CHECKSUM_BYTES:]
    if int.from_bytes(checksum, "little") != _masked_checksum(payload):
        raise ValueError("it has a wrong checksum")
    return payload


def message_fields(content: bytes) -> dict[int, Any]:
    """The last value of each field of any other protocol buffer, by the field's number."""
    from google.protobuf import empty_pb2, unknown_fields

    fields = unknown_fields.UnknownFieldSet(_parse(empty_pb2.Empty, content))
    return {field.field_number: field.data for field in fields}


def _parse(message_class: Any, content: bytes) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return message_class.FromString(content)
    except DecodeError:
        raise ValueError("it is not a protocol buffer") from None


@functools.cache
def _example_class() -> Any:
    from google.protobuf import descriptor_pb2, message_factory, text_format

    schema = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
    return message_factory.GetMessages([schema])["Example"]


def _masked_checksum(content: bytes) -> int:
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
