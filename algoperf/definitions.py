"""Reads a workload's YAML, and lays variant, rules, scale and overrides over it."""

import copy
import functools
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import yaml
from ml_collections import ConfigDict

from algoperf import files
from algoperf.errors import InputError, require_choice
from algoperf.rules import DEFAULT_RULES, RULES, SCALES

Definition: TypeAlias = ConfigDict

_OVERLAYS = ("variants", "rules", "scales")
# The code gives these their meaning, so changing one would only mislabel results.
_FIXED = ("code", "loss_type", "target_metric_name", "higher_is_better")
_MUST_BE_POSITIVE = re.compile(
    r"step_hint|num_\w+_examples|(.*[._])?(sec|steps|batch_size|stddev|divisor|width)"
)
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def workload_names() -> list[str]:
    return [name for name, _, _ in _catalogue()]


def load_definition(
    name: str,
    scale: str = "full",
    rules: str = DEFAULT_RULES,
    overrides: Mapping[str, Any] | None = None,
) -> Definition:
    """The locked facts of one workload. `overrides` maps dotted field names to values."""
    catalogue = {entry[0]: entry[1:] for entry in _catalogue()}
    require_choice("workload", name, catalogue)
    require_choice("scale", scale, SCALES)
    require_choice("rules version", rules, RULES)
    path, variant = catalogue[name]
    base = _read(path)
    fields: dict[str, Any] = {}
    # A scale comes last, so that a variant's full-size target never reaches a small model.
    for overlay in (
        base,
        base.get("rules", {}).get(rules, {}),
        variant,
        base.get("scales", {}).get(scale, {}),
        variant.get("scales", {}).get(scale, {}),
    ):
        _merge(fields, {key: value for key, value in overlay.items() if key not in _OVERLAYS})
    changed = [(field, _override(fields, field, raw)) for field, raw in (overrides or {}).items()]
    fields.update(
        name=name, base_name=path.stem, scale=scale, rules=rules, overrides=tuple(changed)
    )
    return ConfigDict(fields).lock()


def _catalogue() -> Iterator[tuple[str, Path, dict[str, Any]]]:
    """Each workload's name, file and variant overlay."""
    for path in sorted(files.bundled("workloads").glob("*.yaml")):
        yield path.stem, path, {}
        for suffix, overlay in _read(path).get("variants", {}).items():
            yield f"{path.stem}_{suffix}", path, overlay


def _read(path: Path) -> dict[str, Any]:
    return _parse_yaml(files.read_text(path))


@functools.cache
def _parse_yaml(text: str) -> dict[str, Any]:
    """Shared between callers, who must not change it. Every look-up reads the whole catalogue."""
    return yaml.safe_load(text)


def _merge(fields: dict[str, Any], overlay: Mapping[str, Any]) -> None:
    for key, value in overlay.items():
        if isinstance(value, dict) and isinstance(fields.get(key), dict):
            _merge(fields[key], value)
        else:
            fields[key] = copy.deepcopy(value)


def _leaves(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Each dotted field name, with the section that holds it."""
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, fields


def _override(fields: dict[str, Any], field: str, raw: Any) -> Any:
    sections = dict(_leaves(fields))
    require_choice("--config field", field, sections)
    if field in _FIXED:
        raise InputError(f"--config field {field} cannot be overridden.")
    section, key = sections[field], field.rpartition(".")[2]
    old = section[key]
    value = _parse(raw) if isinstance(raw, str) and not isinstance(old, str) else raw
    kind = float if old is None else type(old)
    if kind is float and type(value) is int:
        value = float(value)
    elif kind is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not kind or (isinstance(value, float) and not math.isfinite(value)):
        expected = _KINDS.get(kind, f"a {kind.__name__}")
        raise InputError(f"--config field {field} takes {expected}, not {raw!r}.")
    if kind in (int, float):
        _check_range(field, value)
    section[key] = value
    return value


def _parse(text: str) -> Any:
    # YAML alone would read 1e-3 as text and 010 as 8.
    for parse in (int, float, yaml.safe_load):
        try:
            return parse(text)
        except (ValueError, yaml.YAMLError):
            continue
    return text


def _check_range(field: str, value: float) -> None:
    if value <= 0 and _MUST_BE_POSITIVE.fullmatch(field):
        raise InputError(f"--config field {field} must be above 0, not {value}.")
    if value < 0 and field.startswith(("model.", "data.")):
        raise InputError(f"--config field {field} must not be negative, but is {value}.")
