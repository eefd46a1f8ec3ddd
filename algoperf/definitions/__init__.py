"""Reads a workload's YAML, and lays variant, rules, scale and overrides over it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from algoperf import files
from algoperf.definitions import bundled, own
from algoperf.definitions.bundled import workload_names
from algoperf.definitions.fields import override
from algoperf.errors import require_choice
from algoperf.rules import DEFAULT_RULES, RULES, SCALES

__all__ = ["Definition", "load_definition", "workload_names"]

Definition: TypeAlias = ConfigDict


def load_definition(
    name: str | Path,
    scale: str = "full",
    rules: str = DEFAULT_RULES,
    overrides: Mapping[str, Any] | None = None,
    framework: str | None = None,
) -> Definition:
    """The locked facts of one workload. `overrides` maps dotted field names to values."""
    require_choice("scale", scale, SCALES)
    require_choice("rules version", rules, RULES)
    path = Path(name)
    if path.suffix.lower() in (".yaml", ".yml") or len(path.parts) > 1:
        fields = own.load(files.expanded(path), scale, rules, framework)
    else:
        fields = bundled.load(str(name), scale, rules, framework)
    changed = dict(fields.get("overrides", ()))
    for field, raw in (overrides or {}).items():
        changed[field] = override(fields, field, raw)
    fields.update(scale=scale, rules=rules, overrides=tuple(changed.items()))
    return ConfigDict(fields).lock()
