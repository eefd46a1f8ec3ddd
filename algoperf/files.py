"""Reads text files, and writes files so that a crash never leaves half of one."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, Literal

from algoperf.errors import DamagedFileError, InputError, StorageError

PACKAGE = Path(__file__).resolve().parent
PARTIAL_SUFFIX = ".partial"
_MAX_TEXT_BYTES = 16 * 2**20


def bundled(folder: Literal["workloads", "submissions"]) -> Path:
    """A top-level data folder, in an installed wheel or in a checkout."""
    installed = PACKAGE / {"workloads": "_definitions", "submissions": "_submissions"}[folder]
    return installed if installed.is_dir() else PACKAGE.parent / folder


def expanded(path: str | Path) -> Path:
    """Expands `~`. As in a shell, `~name` stays if there is no such user; pathlib would raise."""
    try:
        return Path(path).expanduser()
    except (RuntimeError, ValueError):
        return Path(path)


def cache_folder() -> Path:
    """The folder for files that can be made again. Data folders are often shared and read-only."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "algoperf")


def read_text(path: Path, max_bytes: int = _MAX_TEXT_BYTES) -> str:
    """Reads UTF-8, with or without a byte-order mark, and with any kind of line ends."""
    not_utf8 = InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(max_bytes + 1)
    except OSError as error:
        raise unreadable(path, error) from None
    except UnicodeDecodeError:
        raise not_utf8 from None
    if len(text) > max_bytes:
        raise InputError(f"{path} is larger than {max_bytes // 2**20} MiB. Wrong file?")
    # UTF-16 with no BOM decodes as UTF-8 with zero bytes. A crash leaves those only at the end.
    if "\0" in text.rstrip("\0"):
        raise not_utf8
    return text


def unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {error.strerror}.")


def read_json(path: Path) -> dict[str, Any]:
    """Reads a JSON object that algoperf wrote."""
    try:
        content = json.loads(read_text(path))
    except (InputError, json.JSONDecodeError) as error:
        raise DamagedFileError(f"{path} is not readable as JSON ({error})") from None
    if not isinstance(content, dict):
        raise DamagedFileError(f"{path} does not hold a JSON object")
    return content


def write_json(path: Path, content: Any) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(content, indent=2).encode() + b"\n")


@contextlib.contextmanager
def storing(path: Path) -> Iterator[None]:
    """Turns the operating system's refusal to write into a message that names the file."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """After a crash at any moment, `path` has either its old content or all of the new."""
    partial = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    with storing(path):
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        sync(path.parent)


def remove(path: Path) -> None:
    """Deletes a file, a link or a whole folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
