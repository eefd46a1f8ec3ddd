"""Reads stored files, and tells a damaged one from one in a format that we cannot read."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from algoperf import files
from algoperf.errors import DamagedFileError, InputError, require_format

_T = TypeVar("_T")


class UnsupportedFormatError(InputError):
    """A file is sound, but this release cannot read it. It must not be skipped as damaged."""


def read_text(path: Path) -> str:
    """Reports another encoding as unsupported, since the scorer counts damage as a miss."""
    try:
        return files.read_text(path)
    except InputError as error:
        if os.path.isfile(path) and os.access(path, os.R_OK):
            raise UnsupportedFormatError(error) from None
        raise DamagedFileError(error) from None


def read_json(path: Path) -> dict[str, Any]:
    read_text(path)  # `files.read_json` would report another encoding as damage.
    return files.read_json(path)


def write(path: Path, version: int, content: Mapping[str, Any]) -> None:
    files.write_json(path, {"format_version": version, **content})


def read(path: Path, newest: int) -> dict[str, Any] | None:
    """Returns None if there is no such file. One that another program wrote has no version."""
    if not os.path.lexists(path):
        return None
    content = read_json(path)
    try:
        require_format(content.get("format_version", 0), newest, path)
    except InputError as error:
        raise UnsupportedFormatError(error) from None
    except ValueError as error:
        raise DamagedFileError(f"{path} is damaged: {error}.") from None
    return content


def load(path: Path, newest: int, build: Callable[..., _T], hint: str) -> _T | None:
    """Calls `build` with the fields of a file that algoperf wrote, if that file exists."""
    if (content := read(path, newest)) is None:
        return None
    try:
        require_format(content.pop("format_version", None), newest, path)
        return build(**content)
    except (ValueError, TypeError, AttributeError) as error:
        raise DamagedFileError(f"{path} is damaged ({error}). {hint}") from None
