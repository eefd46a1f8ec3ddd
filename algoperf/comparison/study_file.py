"""A comparison's flags as a YAML file."""

import glob
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from algoperf import files
from algoperf.comparison.plan import split_label
from algoperf.comparison.settings import CompareSettings
from algoperf.definitions.entries import Entry, at_line, read_entries
from algoperf.definitions.fields import convert
from algoperf.errors import InputError, require_choice
from algoperf.flag_fields import checked, fields_of, kinds_of
from algoperf.loader.sources import bundled_names

_FIELDS = fields_of(CompareSettings)
_SECTIONS = ("search_spaces", "slurm_option", "hparams", "config")


def with_study_file(arguments: list[str], flags: dict[str, Any]) -> CompareSettings:
    """The arguments are algorithms, or a study file and then more algorithms. Flags override it."""
    stated: dict[str, Any] = {}
    if arguments and arguments[0].lower().endswith((".yaml", ".yml")):
        stated = _read(files.expanded(arguments[0]))
        arguments = arguments[1:]
    more = checked(_FIELDS["algorithms"], flags.get("algorithms"))
    algorithms = [*stated.get("algorithms", ()), *arguments, *more]
    stated |= flags | {"algorithms": algorithms}
    return CompareSettings(**stated)


def _read(path: Path) -> dict[str, Any]:
    stated: dict[str, Any] = {}
    for field, entry in read_entries(path).items():
        with at_line(path, entry.line):
            _add(stated, field, entry, path.parent)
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
    elif (kind := kinds_of(_FIELDS[name])[0]) is Sequence:
        items = entry.raw if isinstance(entry.raw, list) else entry.raw.split(",")
        texts = [convert(name, item, str, "field").strip() for item in items]
        stated[name] = [_located(folder, text) for text in texts if text]
    else:
        value = convert(name, entry.raw, kind, "field")
        if value == "":
            raise InputError(f"{name} has no value.")
        stated[name] = _beside(folder, value) if name.endswith(("_dir", "_path")) else value
        checked(_FIELDS[name], stated[name])


def _assignments(name: str, key: str, entry: Entry, folder: Path) -> list[str]:
    """The values of the flag, from indented lines or from text in the flag's own form."""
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
    """Makes the path of an algorithm or a workload relative to the study file. Names stay."""
    label, name = split_label(text)
    is_file = name.lower().endswith((".yaml", ".yml", ".py")) or ".py:" in name or "/" in name
    if is_file or (
        name not in bundled_names() and glob.glob("submission*.py", root_dir=folder / name)
    ):
        name = _beside(folder, name)
    return f"{label}={name}" if label else name
