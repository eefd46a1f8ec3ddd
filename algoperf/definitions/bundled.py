"""The definitions in workloads/."""

import copy
import functools
from collections.abc import Mapping
from typing import Any

import yaml

from algoperf import files
from algoperf.definitions.fields import Fields
from algoperf.errors import require_choice

_OVERLAYS = ("variants", "rules", "frameworks", "scales")


def workload_names() -> list[str]:
    return list(_catalogue())


def load(name: str, scale: str, rules: str, framework: str | None = None) -> Fields:
    catalogue = _catalogue()
    require_choice("workload", name, catalogue)
    base_name, base, variant = catalogue[name]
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
    return fields | {"name": name, "base_name": base_name}


def _catalogue() -> dict[str, tuple[str, Fields, Fields]]:
    """For each workload: the name and the fields of its base, and its variant's overlay."""
    catalogue: dict[str, tuple[str, Fields, Fields]] = {}
    for path in sorted(files.bundled("workloads").glob("*.yaml")):
        base = _parse_yaml(files.read_text(path))
        catalogue[path.stem] = path.stem, base, {}
        for suffix, overlay in base.get("variants", {}).items():
            catalogue[f"{path.stem}_{suffix}"] = path.stem, base, overlay
    return catalogue


@functools.cache
def _parse_yaml(text: str) -> Fields:
    """The result is cached, since every look-up reads all files. Callers must not change it."""
    return yaml.safe_load(text)


def _merge(fields: Fields, overlay: Mapping[str, Any]) -> None:
    for key, value in overlay.items():
        if isinstance(value, dict) and isinstance(fields.get(key), dict):
            _merge(fields[key], value)
        else:
            fields[key] = copy.deepcopy(value)
