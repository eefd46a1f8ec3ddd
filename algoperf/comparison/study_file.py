"""A comparison's flags as a YAML file."""

import dataclasses
import glob
import json
from pathlib import Path
from typing import Any

from algoperf import files
from algoperf.comparison.plan import split_label
from algoperf.comparison.settings import CompareSettings
from algoperf.definitions.entries import Entry, read_entries
from algoperf.definitions.fields import convert
from algoperf.errors import InputError, require_choice
from algoperf.loader.sources import bundled_names

_FIELDS = {field.name: field.metadata["kind"] for field in dataclasses.fields(CompareSettings)}
_SECTIONS = ("search_spaces", "slurm_option", "hparams", "config")


def with_study_file(arguments: list[str], flags: dict[str, Any]) -> CompareSettings:
    """The arguments are algorithms, or a study file and then more algorithms. Flags win."""
    stated: dict[str, Any] = {}
    if arguments and arguments[0].lower().endswith((".yaml", ".yml")):
        stated = _read(files.expanded(arguments[0]))
        arguments = arguments[1:]
    more = flags.get("algorithms") or []
    algorithms = [
        *stated.get("algorithms", ()),
        *arguments,
        *([more] if type(more) is str else more),
    ]
    stated |= flags | {"algorithms": algorithms}
    return CompareSettings(**stated)


def _read(path: Path) -> dict[str, Any]:
    stated: dict[str, Any] = {}
    for field, entry in read_entries(path).items():
        try:
            _add(stated, field, entry, path.parent)
        except InputError as error:
            raise InputError(f"{path}, line {entry.line}: {error}") from None
    return stated


def _add(stated: dict[str, Any], field: str, entry: Entry, folder: Path) -> None:
    name, _, key = field.partition(".")
    require_choice("field", name if name in _SECTIONS else field, _FIELDS)
    if name in ("hparams", "config"):
        stated.setdefault(name, []).extend(_assignments(name, key, entry, folder))
    elif name in _SECTIONS:
        if not key:
            raise InputError(f"{name} takes indented lines of the form `name: value`.")
        value = convert(field, entry.raw, str, "field")
        stated.setdefault(name, {})[key] = _beside(folder, value) if name == _SECTIONS[0] else value
    elif _FIELDS[name] is list:
        items = entry.raw if isinstance(entry.raw, list) else entry.raw.split(",")
        texts = [convert(name, item, str, "field").strip() for item in items]
        stated[name] = [_located(folder, text) for text in texts if text]
    else:
        value = convert(name, entry.raw, _FIELDS[name], "field")
        if value == "":
            raise InputError(f"{name} has no value.")
        stated[name] = _beside(folder, value) if name.endswith(("_dir", "_path")) else value


def _assignments(name: str, key: str, entry: Entry, folder: Path) -> list[str]:
    """As the flag takes them: from indented lines, or from the flag's own text."""
    if not key:
        items = entry.raw if isinstance(entry.raw, list) else [entry.raw]
        return [convert(name, item, str, "field") for item in items]
    value = json.dumps(entry.raw) if isinstance(entry.raw, list) else entry.raw
    if name == "config":
        return [f"{key}={value}"]
    if value.lower().endswith(".json"):
        value = _beside(folder, value)
    # An algorithm's name may hold dots, but a hyperparameter's holds none.
    is_whole = "=" in value or value.lower().endswith(".json")
    return [f"{key if is_whole else '='.join(key.rsplit('.', 1))}={value}"]


def _beside(folder: Path, path: str) -> str:
    return str(folder / files.expanded(path))


def _located(folder: Path, text: str) -> str:
    """An algorithm or a workload; if it is a path, one that starts at the study file."""
    label, name = split_label(text)
    is_file = name.lower().endswith((".yaml", ".yml", ".py")) or ".py:" in name or "/" in name
    if is_file or (
        name not in bundled_names() and glob.glob("submission*.py", root_dir=folder / name)
    ):
        name = _beside(folder, name)
    return f"{label}={name}" if label else name
