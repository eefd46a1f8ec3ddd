"""Puts a calibration into a definition's file, and leaves the rest of it as it was typed."""

import codecs
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from algoperf import files
from algoperf.definitions import Definition
from algoperf.definitions.entries import parse_entries
from algoperf.errors import InputError

_SECTION = "scales.mini"


def file_of(workload: str, definition: Definition) -> Path:
    if "own" in definition:
        return files.expanded(workload)
    if definition.name != definition.base_name:
        raise InputError(
            f"{workload} shares the mini target of {definition.base_name}. To give it its own, "
            f"calibrate a YAML file that says `base: {workload}`."
        )
    return files.bundled("workloads") / f"{workload}.yaml"


def as_lines(fields: Mapping[str, Any]) -> str:
    return "".join(f"{_SECTION}.{name}: {_as_yaml(value)}\n" for name, value in fields.items())


def write(path: Path, fields: Mapping[str, Any]) -> None:
    text = files.read_text(path)
    edited = _edited(path, text, fields)
    changes = {f"{_SECTION}.{name}": value for name, value in fields.items()}
    if _values(path, edited) != _values(path, text) | changes:
        raise InputError(f"{path} has a form that cannot be edited. Set:\n{as_lines(fields)}")
    content = _encoded_like(path.read_bytes(), edited)
    real = path.resolve()
    mode = real.stat().st_mode
    with files.atomic_write(real) as file:
        file.write(content)
    real.chmod(mode)


def _edited(path: Path, text: str, fields: Mapping[str, Any]) -> str:
    entries, lines, absent = parse_entries(path, text), text.split("\n"), {}
    for name, value in fields.items():
        if entry := entries.get(f"{_SECTION}.{name}"):
            old = rf"(\b{name}\W?\s*:\s*)[^\s,}}#]+"
            lines[entry.line - 1] = re.sub(old, rf"\g<1>{_as_yaml(value)}", lines[entry.line - 1])
        else:
            absent[name] = value
    return "\n".join(lines).removesuffix("\n") + "\n" + as_lines(absent)


def _as_yaml(value: Any) -> str:
    # YAML takes 1e-05 for text, and 1.0e-05 for a number.
    return re.sub(r"^(-?\d)e", r"\1.0e", json.dumps(value))


def _encoded_like(original: bytes, text: str) -> bytes:
    """Keeps the file's byte-order mark and its line ends."""
    mark = codecs.BOM_UTF8 if original.startswith(codecs.BOM_UTF8) else b""
    return mark + text.replace("\n", "\r\n" if b"\r\n" in original else "\n").encode()


def _values(path: Path, text: str) -> dict[str, Any]:
    """Text that is no longer valid YAML has no values."""
    try:
        return {field: entry.value for field, entry in parse_entries(path, text).items()}
    except InputError:
        return {}
