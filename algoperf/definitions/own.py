"""A user's definition: a variant of a bundled workload, or one with code of its own."""

import re
from pathlib import Path
from typing import Any

from absl import logging

from algoperf import files, spec
from algoperf.definitions import bundled
from algoperf.definitions.entries import Entry, at_line, read_entries
from algoperf.definitions.fields import Fields, convert, leaves, override, put
from algoperf.errors import InputError, require_choice
from algoperf.rules import FRAMEWORKS, SCALES

_REQUIRED = {
    "code": str,
    "framework": str,
    "loss_type": str,
    "target_metric_name": str,
    "higher_is_better": bool,
    "batch_size": int,
    "step_hint": int,
    "max_allowed_runtime_sec": float,
}
_OPTIONAL = {
    "validation_target_value": float,
    "test_target_value": float,
    "eval_period_time_sec": float,
    "eval_period_steps": int,
    "eval_batch_size": int,
    "timeout_sec": float,
    "torch_compile": bool,
    "generated_data": bool,
    "output_layer": str,
    "embeddings": str,
    "input_keys": str,
    "target_keys": str,
    "in_batch_loss": bool,
    "find_unused_parameters": bool,
    "calibration": str,
    "target_schedule": float,
    "width": str,
    "data.workers": int,
    **{f"num_{split}_examples": int for split in ("train", "eval_train", "validation", "test")},
}
_CHOICES = {"framework": FRAMEWORKS, "loss_type": spec.LossType.__members__}
_NAME_LISTS = ("output_layer", "embeddings", "input_keys", "target_keys", "width")
_ARGUMENT = re.compile(r"(model|data)\.[^\W\d]\w*")
_EVALS_PER_BUDGET = 25
_SMOKE = {
    "step_hint": 12,
    "eval_period_steps": 4,
    "num_eval_train_examples": 20,
    "num_validation_examples": 40,
    "num_test_examples": 40,
}


def load(path: Path, scale: str, rules: str, framework: str | None) -> Fields:
    entries = read_entries(path)
    general = {field: entry for field, entry in entries.items() if not field.startswith("scales.")}
    by_scale: dict[str, dict[str, Entry]] = {name: {} for name in SCALES}
    for field in entries.keys() - general.keys():
        name, _, rest = field.removeprefix("scales.").partition(".")
        with at_line(path, entries[field].line):
            require_choice("scale", name, SCALES)
        by_scale[name][rest] = entries[field]
    base = general.pop("base", None)
    # Every scale is checked now, so that a mistake does not wait until that scale is run.
    for name, scaled in by_scale.items():
        if base:
            _variant(path, base, {}, scaled, name, rules, framework)
        else:
            _converted(path, scaled)
    if base:
        fields = _variant(path, base, general, by_scale[scale], scale, rules, framework)
    else:
        fields = _with_code(path, general, by_scale[scale], scale)
    name = _name(path)
    return {"base_name": name} | fields | {"name": name, "own": True}


def _name(path: Path) -> str:
    name = path.resolve().parent.name if path.stem == "definition" else path.stem
    if name in bundled.workload_names():
        raise InputError(
            f"{path} would be logged as {name}, which is a bundled workload. Rename it."
        )
    return name


def _variant(
    path: Path,
    base: Entry,
    general: dict[str, Entry],
    scaled: dict[str, Entry],
    scale: str,
    rules: str,
    framework: str | None,
) -> Fields:
    """A variant's changes count as overrides, so results of two versions of it never mix."""
    with at_line(path, base.line):
        fields = bundled.load(str(base.raw), scale, rules, framework)
    full = bundled.load(base.raw, "full", rules, framework)
    at_full, at_scale = dict(leaves(full)), dict(leaves(fields))
    changed = {}
    for field, entry in (general | scaled).items():
        # As in the bundled variants, what a small scale sets outranks the full-size value.
        is_outranked = field in at_full and at_scale[field] != at_full[field]
        with at_line(path, entry.line):
            if is_outranked and field not in scaled:
                override(full, field, entry.raw, "field")
                if scale == "mini" and _ARGUMENT.fullmatch(field) and field != "data.workers":
                    raise InputError(
                        f"{field} would stay {at_scale[field]} at mini scale, so that the results "
                        f"would be those of {base.raw}'s own. Also set scales.mini.{field}."
                    )
                logging.warning(
                    "%s: at %s scale, %s stays %s. To change it there, set scales.%s.%s.",
                    *(path, scale, field, at_scale[field], scale, field),
                )
            else:
                changed[field] = override(fields, field, entry.raw, "field")
    return fields | {"variant_of": base.raw, "overrides": tuple(sorted(changed.items()))}


def _with_code(
    path: Path, general: dict[str, Entry], scaled: dict[str, Entry], scale: str
) -> Fields:
    stated = _converted(path, general)
    if missing := [field for field in _REQUIRED if field not in stated]:
        raise InputError(
            f"{path} lacks {', '.join(missing)}. Or, for a variant of a bundled workload, name "
            "that as `base`."
        )
    baseline_batch_size = stated["batch_size"]
    if scale != "full":
        stated = {"timeout_sec": 600.0} | stated | {"test_target_value": None}
    stated |= (_SMOKE if scale == "smoke" else {}) | _converted(path, scaled)
    fields = _defaults(stated)
    for field, value in stated.items():
        put(fields, field, value)
    source = (path.parent / files.expanded(stated["code"])).resolve()
    if not source.is_file():
        with at_line(path, scaled.get("code", general["code"]).line):
            raise InputError(f"{source} is not a file. Name a Python file, relative to this one.")
    return fields | {
        "code": "algoperf.workloads.own",
        "source": str(source),
        "baseline_batch_size": baseline_batch_size,
    }


def _converted(path: Path, entries: dict[str, Entry]) -> Fields:
    kinds, values = _REQUIRED | _OPTIONAL, {}
    for field, entry in entries.items():
        if _ARGUMENT.fullmatch(field) and field not in kinds:
            values[field] = entry.value
            continue
        with at_line(path, entry.line):
            require_choice("field", field, [*kinds, "base", "model.NAME", "data.NAME"])
            raw = _with_commas(field, entry.raw) if field in _NAME_LISTS else entry.raw
            values[field] = convert(field, raw, kinds.get(field, str), "field")
            if field in _REQUIRED and values[field] == "":
                raise InputError(f"{field} has no value.")
            if field in _CHOICES:
                by_lower = {choice.lower(): choice for choice in _CHOICES[field]}
                require_choice(field, values[field].lower(), by_lower)
                values[field] = by_lower[values[field].lower()]
    return values


def _with_commas(field: str, raw: Any) -> Any:
    """A list of names is kept as text, which is also how --config gives it."""
    if not isinstance(raw, list):
        return raw
    if not raw and field != "embeddings":
        what = {"output_layer": "layer", "width": "field"}.get(field, "column")
        raise InputError(f"{field} names no {what}. Name one, or remove the field.")
    if not all(type(name) in (str, int) for name in raw):
        raise InputError(f'{field} takes a list of names. Put one such as "1.10" in quotes.')
    return ",".join(map(str, raw))


def _defaults(stated: Fields) -> Fields:
    """An example count of None stands for the whole split, until the data is opened."""
    return {
        "validation_target_value": None,
        "test_target_value": None,
        "eval_period_time_sec": stated["max_allowed_runtime_sec"] / _EVALS_PER_BUDGET,
        "eval_period_steps": max(1, stated["step_hint"] // _EVALS_PER_BUDGET),
        "eval_batch_size": stated["batch_size"],
        "torch_compile": False,
        "generated_data": False,
        "output_layer": "",
        **dict.fromkeys(field for field in _OPTIONAL if field.endswith("_examples")),
        "data": {"workers": 0},
        "model": {},
    }
