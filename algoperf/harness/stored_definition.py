"""Rebuilds the definition that a trial recorded, so that a release never changes a begun run."""

import json
from pathlib import Path
from typing import Any

from absl import logging

from algoperf.definitions import Definition, calibration
from algoperf.definitions.fields import Fields, put
from algoperf.errors import DamagedFileError
from algoperf.harness import provenance
from algoperf.runlog import identity, records
from algoperf.runlog.identity import Record

_CHOSEN = ("name", "scale", "rules", "variant_of")
_ALWAYS_STATED = ("target_metric_name", "validation_target_value", "step_hint")


def of_run(today: Definition, run_folder: Path) -> Definition:
    """The definition that a run began with, if a release or a calibration has changed it."""
    for start in _starts(run_folder):
        if is_asked_for(start, today) and is_superseded(start, today):
            logging.warning(
                "%s goes on with the earlier definition of %s that it began with. For today's, "
                "choose another --experiment_name.",
                *(run_folder, today.name),
            )
            return rebuilt(start, today, run_folder)
    return today


def is_asked_for(record: Record, today: Definition) -> bool:
    """Whether all that the user chooses is unchanged. A variant's fields are its overrides."""
    before, now = (
        sorted(json.dumps(pair) for pair in overrides)
        for overrides in (record.get("workload.overrides") or (), today.overrides)
    )
    return (
        "source" not in today
        and all(record.get(f"workload.{name}") == today.get(name) for name in _CHOSEN)
        and before == now
    )


def is_superseded(record: Record, today: Definition) -> bool:
    """Whether a release or a calibration has changed the recorded definition."""
    facts = provenance.workload_facts(today)
    changes = identity.differences(record, facts) + identity.unshared_fields(record, facts)
    if any(change.field == f"workload.{calibration.FIELD}" for change in changes):
        return True
    is_compiled_anew = "workload.gpu.compile_loss" in facts.keys() - record.keys() and (
        record.get("torch_compile") or (today.scale == "full" and record.get("gpu_count"))
    )
    is_of_another_release = identity.differences(record, provenance.describe_release())
    return bool(is_of_another_release and (changes or is_compiled_anew))


def rebuilt(record: Record, today: Definition, folder: Path) -> Definition:
    """The recorded definition, under the overrides of `today`.

    A field that the record lacks stays absent, since that is how the code knows the earlier
    behaviour. The exception is `width`, which only a trend reads.
    """
    _require_sound(record, today, folder)
    fields: Fields = {"width": today.width} if "width" in today else {}
    for name, value in record.items():
        if name.startswith("workload."):
            put(fields, name.removeprefix("workload."), value)
    for name, value in today.overrides:
        put(fields, name, value)
    return Definition(fields | {"code": today.code, "overrides": today.overrides}).lock()


def _require_sound(record: Record, today: Definition, folder: Path) -> None:
    faults = [name for name in _ALWAYS_STATED if f"workload.{name}" not in record]
    faults += [
        name.removeprefix("workload.")
        for name, value in provenance.workload_facts(today).items()
        if len({_kind(value), _kind(record.get(name))} - {type(None)}) > 1
    ]
    if faults:
        raise DamagedFileError(
            f"The definition that is stored in {folder} is damaged: it has no usable {faults[0]}. "
            "Restore it, or choose another folder."
        )


def _kind(value: Any) -> type:
    return {int: float, tuple: list}.get(type(value), type(value))


def _starts(run_folder: Path) -> list[Record]:
    """Damage is reported here only if it hides the definition. Otherwise its own trial does so."""
    starts: list[Record] = []
    damage = None
    for trial in sorted(run_folder.glob("trial_*/")):
        try:
            starts += records.starts(trial)
        except DamagedFileError as error:
            damage = error
    if damage and not starts:
        raise damage
    return starts
