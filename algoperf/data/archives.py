"""Reads compressed files within a size limit. No name inside an archive becomes a path."""

import contextlib
import gzip
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from algoperf.errors import InputError


def read_unpacked(path: Path, max_bytes: int, member: str | None = None) -> bytes:
    """The content of a file, or of one `member` of a zip archive; gunzipped if it is gzip."""
    try:
        with _open(path, member) as file:
            is_gzip = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            content = (gzip.GzipFile(fileobj=file) if is_gzip else file).read(max_bytes + 1)
    except (OSError, EOFError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged ({error}). Replace it with a whole copy.") from None
    if len(content) > max_bytes:
        raise InputError(f"{path} unpacks to more than {max_bytes:,} bytes. Wrong file?")
    return content


@contextlib.contextmanager
def _open(path: Path, member: str | None) -> Iterator[IO[bytes]]:
    if member is None:
        with path.open("rb") as file:
            yield file
    else:
        with zipfile.ZipFile(path) as archive, archive.open(member) as entry:
            yield entry
