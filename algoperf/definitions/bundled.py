"""The definitions in workloads/."""

import copy
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from algoperf import files
from algoperf.definitions.fields import Fields
from algoperf.errors import require_choice

_OVERLAYS = ("variants", "rules", "frameworks", "scales")


def workload_names() -> list[str]:
    return [name for name, _, _ in _catalogue()]


def load(name: str, scale: str, rules: str, framework: str | None = None) -> Fields:
    catalogue = {entry[0]: entry[1:] for entry in _catalogue()}
    require_choice("workload", name, catalogue)
    path, variant = catalogue[name]
    base = _read(path)
    fields: Fields = {}
    # A scale comes last, so that a variant's full-size target never reaches a small model.
    for overlay in (
        base,
        base.get("rules", {}).get(rules, {}),
        base.get("frameworks", {}).get(framework, {}),
        variant,
        base.get("scales", {}).get(scale, {}),
        variant.get("scales", {}).get(scale, {}),
    ):
        _merge(fields, {key: value for key, value in overlay.items() if key not in _OVERLAYS})
    return fields | {"name": name, "base_name": path.stem}


def _catalogue() -> Iterator[tuple[str, Path, Fields]]:
    """Each workload's name, file and variant overlay."""
    for path in sorted(files.bundled("workloads").glob("*.yaml")):
        yield path.stem, path, {}
        for suffix, overlay in _read(path).get("variants", {}).items():
            yield f"{path.stem}_{suffix}", path, overlay


def _read(path: Path) -> Fields:
    return _parse_yaml(files.read_text(path))


@functools.cache
def _parse_yaml(text: str) -> Fields:
    """Shared between callers, who must not change it. Every look-up reads the whole catalogue."""
    return yaml.safe_load(text)


def _merge(fields: Fields, overlay: Mapping[str, Any]) -> None:
    for key, value in overlay.items():
        if isinstance(value, dict) and isinstance(fields.get(key), dict):
            _merge(fields[key], value)
        else:
            fields[key] = copy.deepcopy(value)
