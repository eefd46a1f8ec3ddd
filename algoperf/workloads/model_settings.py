"""A definition's `model` section as a checked, hashable object, which Flax modules can hold."""

from collections.abc import Mapping
from typing import Any, Self

from algoperf.definitions import Definition
from algoperf.errors import InputError


class ModelSettings:
    """The base of a frozen dataclass with that section's fields. Lists of widths become tuples."""

    @classmethod
    def of(cls, definition: Definition) -> Self:
        fields = definition.model.to_dict()
        for field, value in fields.items():
            if isinstance(value, list | tuple):
                is_valid = bool(value) and all(type(width) is int and width > 0 for width in value)
                require(is_valid, field, "a list of whole numbers above 0")
                fields[field] = tuple(value)
        return cls(**fields)


def require(condition: bool, field: str, expected: str) -> None:
    if not condition:
        raise InputError(f"The field model.{field} must be {expected}.")


def require_all(requirements: Mapping[str, bool]) -> None:
    for requirement, is_met in requirements.items():
        if not is_met:
            raise InputError(f"The field {requirement}.")


def setting(name: str, *default: Any) -> property:
    """Shows submissions one field of a workload's `architecture`."""
    return property(lambda workload: getattr(workload.architecture, name, *default))
