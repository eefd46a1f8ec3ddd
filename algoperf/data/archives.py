"""Reads compressed files within a size limit. An archive never chooses where a file is written."""

import codecs
import contextlib
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import IO, Any

from algoperf import files
from algoperf.errors import InputError

_GZIP_MAGIC = b"\x1f\x8b"
_XZ_MAGIC = b"\xfd7zXZ\0"
_DAMAGE = (OSError, EOFError, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError)
_MAX_HEADER_BYTES = 2**20
_COPY_BYTES = 2**22


def read_unpacked(path: Path, max_bytes: int, member: str | None = None) -> bytes:
    """The content of a file, or of one `member` of a zip archive; gunzipped if it is gzip."""
    try:
        with _open(path, member) as file:
            content = _gunzipped(file).read(max_bytes + 1)
    except (*_DAMAGE, KeyError) as error:
        raise _damaged(path, error) from None
    if len(content) > max_bytes:
        raise _too_large(path, max_bytes)
    return content


def read_tar(
    path: Path, max_file_bytes: int, max_total_bytes: int, content: bytes | None = None
) -> Iterator[tuple[PurePosixPath, bytes]]:
    """Each file of a tar archive, plain, gzip or xz, in one pass and in the order stored.

    Names are safe to put under a folder: one that leads out of it is refused, as are links and
    devices. With `content`, as for an archive within an archive, `path` serves only in messages.
    """
    total = 0
    try:
        with path.open("rb") if content is None else io.BytesIO(content) as file:
            plain = _decompressed(file)
            with tarfile.open(fileobj=plain, mode="r|", tarinfo=_StrictHeader) as archive:
                while member := archive.next():
                    archive.members.clear()  # type: ignore[attr-defined]
                    total += tarfile.BLOCKSIZE + member.size
                    _check_member(path, member, max_file_bytes)
                    if total > max_total_bytes:
                        raise _too_large(path, max_total_bytes)
                    if entry := archive.extractfile(member):
                        yield PurePosixPath(member.name), entry.read()
            plain.read(_MAX_HEADER_BYTES)  # gzip checks its CRC only at the very end.
    except _DAMAGE as error:
        raise _damaged(path, error) from None


def extract(path: Path, destinations: Mapping[str, Path], max_file_bytes: int) -> None:
    """Copies the named files out of a tar archive, in little memory, and passes over the rest."""
    wanted = {PurePosixPath(name): destination for name, destination in destinations.items()}
    try:
        with (
            path.open("rb") as file,
            tarfile.open(
                fileobj=(plain := _gunzipped(file)), mode="r|", tarinfo=_StrictHeader
            ) as tar,
        ):
            for member in tar:
                if member.isreg() and (destination := wanted.pop(PurePosixPath(member.name), None)):
                    _check_member(path, member, max_file_bytes)
                    _copy(tar.extractfile(member), destination)
            plain.read(_MAX_HEADER_BYTES)  # gzip checks its CRC only at the very end.
    except _DAMAGE as error:
        raise _damaged(path, error) from None
    if wanted:
        raise InputError(f"{path} lacks {min(wanted)}. Wrong file?")


def _copy(entry: Any, destination: Path) -> None:
    """A full disk must not pass for a damaged archive, nor the reverse."""
    destination.unlink(missing_ok=True)
    destination.touch()
    while block := entry.read(_COPY_BYTES):
        with files.storing(destination), destination.open("ab") as copy:
            copy.write(block)


def read_line_blocks(
    path: Path, block_bytes: int, member: str | None = None
) -> Iterator[tuple[int, bytes]]:
    """What `read_unpacked` would give, in blocks of whole lines, each with its first's number."""
    line, shown = 1, path / member if member else path
    try:
        with _open(path, member) as file:
            plain = _gunzipped(file)
            while block := plain.read(block_bytes):
                rest = plain.readline(block_bytes)
                if len(rest) == block_bytes:
                    line += block.count(b"\n")
                    raise InputError(f"{shown}, line {line:,}: it is far too long. Wrong file?")
                block = with_line_feeds(block + rest)
                yield line, block
                line += block.count(b"\n")
    except (*_DAMAGE, KeyError) as error:
        raise _damaged(shown, error) from None


def with_line_feeds(lines: bytes) -> bytes:
    """With no byte-order mark, and a bare line feed after each line."""
    lines = lines.removeprefix(codecs.BOM_UTF8)
    lines = lines if lines.endswith(b"\n") else lines + b"\n"
    return lines.replace(b"\r\n", b"\n") if b"\r" in lines else lines


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a cut or garbled header for the end of the archive, and says nothing."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> "_StrictHeader":
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(str(error)) from None

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        # tarfile reads a long name or an extended header into memory, whatever size it claims.
        if not self.isreg() and self.size > _MAX_HEADER_BYTES:
            raise tarfile.ReadError("an oversized header")
        return super()._proc_member(archive)  # type: ignore[misc]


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


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is damaged ({error}). Replace it with a whole copy.")


def _too_large(path: Path, max_bytes: int) -> InputError:
    return InputError(f"{path} unpacks to more than {max_bytes:,} bytes. Wrong file?")


def _gunzipped(file: IO[bytes]) -> IO[bytes] | gzip.GzipFile:
    return gzip.GzipFile(fileobj=file) if _starts_with(file, _GZIP_MAGIC) else file


def _decompressed(file: IO[bytes]) -> IO[bytes] | gzip.GzipFile | lzma.LZMAFile:
    return lzma.LZMAFile(file) if _starts_with(file, _XZ_MAGIC) else _gunzipped(file)


def _starts_with(file: IO[bytes], magic: bytes) -> bool:
    start = file.read(len(magic))
    file.seek(0)
    return start == magic


@contextlib.contextmanager
def _open(path: Path, member: str | None) -> Iterator[IO[bytes]]:
    if member is None:
        with path.open("rb") as file:
            yield file
        return
    with contextlib.ExitStack() as scope:
        try:
            entry = scope.enter_context(scope.enter_context(zipfile.ZipFile(path)).open(member))
        except (RuntimeError, ValueError) as error:  # A garbled version, method, flag or name.
            raise zipfile.BadZipFile(error) from None
        yield entry
