"""Dataclass fields that are also flags."""

import dataclasses
import math
import os
from typing import Any

from algoperf.errors import InputError


def setting(topic: str, kind: type, default: Any, help: str) -> Any:
    """A `list` flag is repeatable."""
    return dataclasses.field(default=default, metadata={"topic": topic, "kind": kind, "help": help})


def setting_of(settings_class: type, name: str, topic: str) -> Any:
    """One that means what it does in another command."""
    (field,) = (field for field in dataclasses.fields(settings_class) if field.name == name)
    return setting(topic, field.metadata["kind"], field.default, field.metadata["help"])


def paths_to_text(settings: object) -> None:
    """A caller in Python may give a path where a flag has text."""
    for name, value in vars(settings).items():
        if isinstance(value, os.PathLike):
            object.__setattr__(settings, name, os.fspath(value))


def require_at_least(settings: object, **limits: float) -> None:
    for name, limit in limits.items():
        if (value := getattr(settings, name)) is not None and not limit <= value < math.inf:
            raise InputError(f"--{name} must be at least {limit}, not {value}.")
