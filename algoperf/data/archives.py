"""Reads compressed files within a size limit. An archive never chooses where a file is written."""

import codecs
import contextlib
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any, NoReturn

import numpy as np

from algoperf import files
from algoperf.errors import InputError

_GZIP_MAGIC = b"\x1f\x8b"
_XZ_MAGIC = b"\xfd7zXZ\0"
_DAMAGE = (OSError, EOFError, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError)
_MAX_HEADER_BYTES = 2**20
_COPY_BYTES = 2**22


def read_unpacked(path: Path, max_bytes: int, member: str | None = None) -> bytes:
    """The content of a file, or of one `member` of a zip archive; unpacked if it is gzip or xz."""
    with _reading(path), _open(path, member) as file:
        content = _decompressed(file).read(max_bytes + 1)
    if len(content) > max_bytes:
        raise _too_large(path, max_bytes)
    return content


def read_arrays(path: Path, max_bytes: int, member: str, names: Sequence[str]) -> list[np.ndarray]:
    """Arrays of the .npz file `member`, which is a zip archive itself."""
    content = io.BytesIO(read_unpacked(path, max_bytes, member))
    with _reading(path), zipfile.ZipFile(content) as inner:
        if sum(entry.file_size for entry in inner.infolist()) > max_bytes:
            raise _too_large(path, max_bytes)
        try:
            return [np.load(io.BytesIO(inner.read(f"{name}.npy"))) for name in names]
        except (RuntimeError, ValueError, MemoryError) as error:  # As from a garbled shape.
            raise zipfile.BadZipFile(error) from None


def zip_members(path: Path) -> list[str]:
    with _reading(path), zipfile.ZipFile(path) as archive:
        return archive.namelist()


def read_tar(
    path: Path, max_file_bytes: int, max_total_bytes: int, content: bytes | None = None
) -> Iterator[tuple[PurePosixPath, bytes]]:
    """Each file of a tar archive, plain, gzip or xz, in one pass and in the order stored.

    Names are safe to put under a folder: one that leads out of it is refused, as are links and
    devices. With `content`, as for an archive within an archive, `path` serves only in messages.
    """
    for member, entry in _members(path, max_total_bytes, content):
        _check_member(path, member, max_file_bytes)
        if entry:
            with _reading(path):
                data = entry.read()
            yield PurePosixPath(member.name), data


def extract(
    path: Path, destinations: Mapping[str, Path], max_file_bytes: int, max_total_bytes: int
) -> None:
    """Copies the named files out of a tar archive, in little memory, and passes over the rest."""
    wanted = {PurePosixPath(name): destination for name, destination in destinations.items()}
    for member, entry in _members(path, max_total_bytes):
        if entry and (destination := wanted.pop(PurePosixPath(member.name), None)):
            _check_member(path, member, max_file_bytes)
            with files.storing(destination):
                destination.unlink(missing_ok=True)  # A killed command's worker may hold it open.
                with destination.open("wb") as copy:
                    copy.writelines(_blocks(path, entry))
    if wanted:
        raise InputError(f"{path} lacks {min(wanted)}. Wrong file?")


def _members(
    path: Path, max_total_bytes: int, content: bytes | None = None
) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """With each plain file comes its content, which is readable until the next member."""
    total = 0
    with _reading(path), path.open("rb") if content is None else io.BytesIO(content) as file:
        plain = _decompressed(file)
        with tarfile.open(fileobj=plain, mode="r|", tarinfo=_StrictHeader) as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                total += tarfile.BLOCKSIZE + member.size
                if total > max_total_bytes:
                    raise _too_large(path, max_total_bytes)
                yield member, archive.extractfile(member) if member.isreg() else None
        plain.read(_MAX_HEADER_BYTES)  # gzip checks its CRC only at the very end.


def _blocks(path: Path, entry: IO[bytes]) -> Iterator[bytes]:
    """A full disk must not pass for a damaged archive, nor the reverse."""
    with _reading(path):
        while block := entry.read(_COPY_BYTES):
            yield block


def read_line_blocks(
    path: Path, block_bytes: int, member: str | None = None
) -> Iterator[tuple[int, bytes]]:
    """What `read_unpacked` would give, in blocks of whole lines, each with its first's number."""
    line, shown = 1, path / member if member else path
    with _reading(shown), _open(path, member) as file:
        plain = _decompressed(file)
        while block := plain.read(block_bytes):
            rest = plain.readline(block_bytes)
            if len(rest) == block_bytes:
                line += block.count(b"\n")
                raise InputError(f"{shown}, line {line:,}: it is far too long. Wrong file?")
            block = with_line_feeds(block + rest)
            yield line, block
            line += block.count(b"\n")


def with_line_feeds(lines: bytes) -> bytes:
    """Drops a byte-order mark, and ends each line with a bare line feed."""
    lines = lines.removeprefix(codecs.BOM_UTF8)
    lines = lines if lines.endswith(b"\n") else lines + b"\n"
    return lines.replace(b"\r\n", b"\n") if b"\r" in lines else lines


def tar(contents: Mapping[str, bytes]) -> bytes:
    """Packs an archive in memory, for generated data."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a cut or garbled header for the end of the archive, and says nothing."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> "_StrictHeader":
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except (tarfile.HeaderError, ValueError, RecursionError) as error:
            raise tarfile.ReadError(str(error)) from None

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        # tarfile reads a long name or an extended header into memory, whatever size it claims.
        if not self.isreg() and self.size > _MAX_HEADER_BYTES:
            raise tarfile.ReadError("an oversized header")
        return super()._proc_member(archive)  # type: ignore[misc]

    def _proc_sparse(self, *_: Any) -> NoReturn:
        raise tarfile.ReadError("a sparse file, whose map has no bound")

    _proc_gnusparse_10 = _proc_sparse


def _check_member(path: Path, member: tarfile.TarInfo, max_bytes: int) -> None:
    name = PurePosixPath(member.name)
    if name.is_absolute() or ".." in name.parts:
        raise InputError(f"{path} holds {member.name!r}, which leads out of it. Wrong file?")
    if not (member.isreg() or member.isdir()):
        raise InputError(
            f"{path} holds {member.name!r}, which is a link or a device. Pack plain files, as "
            "`tar --dereference --hard-dereference` does."
        )
    if member.size > max_bytes:
        raise _too_large(path / name, max_bytes)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise files.unreadable(path, error) from None
    except (*_DAMAGE, KeyError) as error:
        raise InputError(f"{path} is damaged ({error}). Replace it with a whole copy.") from None


def _too_large(path: Path, max_bytes: int) -> InputError:
    return InputError(f"{path} unpacks to more than {max_bytes:,} bytes. Wrong file?")


def _decompressed(file: IO[bytes]) -> IO[bytes] | gzip.GzipFile | lzma.LZMAFile:
    start = file.read(len(_XZ_MAGIC))
    file.seek(0)
    if start.startswith(_GZIP_MAGIC):
        return gzip.GzipFile(fileobj=file)
    return lzma.LZMAFile(file) if start == _XZ_MAGIC else file


def _open(path: Path, member: str | None) -> IO[bytes]:
    if member is None:
        return path.open("rb")
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.open(member)  # The file stays open until the member is closed.
    except (RuntimeError, ValueError) as error:  # A garbled version, method, flag or name.
        raise zipfile.BadZipFile(error) from None
