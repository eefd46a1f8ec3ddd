"""The state that a submission keeps outside its optimizer state: in globals, classes, closures."""

import contextlib
import copy
import types
from collections.abc import Mapping
from typing import Any

from algoperf.engines.codecs import is_plain_object


class Variables:
    """Each has a label that is the same in every process that runs the same code."""

    def __init__(self, namespaces: Mapping[str, dict[str, Any]]) -> None:
        self._namespaces = dict(namespaces)
        self._holders: dict[str, Any] = dict(namespaces)
        self._seen: set[int] = set()
        for module, namespace in sorted(namespaces.items()):
            for name, value in list(namespace.items()):
                self.include(value, f"{module}.{name}")
        self._at_first: dict[str, tuple[Any, Any]] = {
            label: (value, copy.copy(value) if type(value) in (list, dict, set) else None)
            for label, value in self.read().items()
        }

    def include(self, value: Any, label: str) -> None:
        """The variables that it holds, if it is one of the submission's classes or functions."""
        kind = type(value)
        if id(value) in self._seen:
            return
        if kind in (types.MethodType, staticmethod, classmethod):
            self.include(value.__func__, label)
        elif issubclass(kind, type) and vars(value).get("__module__") in self._namespaces:
            self._hold(value, label)
            for name, member in vars(value).items():
                self.include(member, f"{label}.{name}")
        elif kind is types.FunctionType:
            self._seen.add(id(value))
            is_theirs = value.__globals__.get("__name__") in self._namespaces
            if is_theirs or value.__module__ in self._namespaces:  # A decorator's wrapper.
                self._hold(value, label)
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                if is_theirs and id(cell) not in self._seen:
                    self._hold(cell, f"{label}.{name}")
                for content in _contents(cell).values():
                    self.include(content, f"{label}.{name}()")

    def read(self) -> dict[str, Any]:
        return {
            f"{label}.{name}": value
            for label, holder in self._holders.items()
            for name, value in _contents(holder).items()
            if self._may_be_state(name, value)
        }

    def write(self, label: str, value: Any) -> None:
        owner, _, name = label.rpartition(".")
        if isinstance(holder := self._holders.get(owner), dict):
            holder[name] = value
        elif holder is not None:
            setattr(holder, name, value)

    def reset(self) -> None:
        """Except for flags, which tend to say that something has been set up for the process."""
        now = self.read()
        for label, (value, contents) in self._at_first.items():
            if now.get(label, value) is not value and not isinstance(value, bool):
                self.write(label, value)
            if type(value) is list:
                value[:] = contents
            elif contents is not None:
                value.clear()
                value.update(contents)

    def _hold(self, holder: Any, label: str) -> None:
        self._seen.add(id(holder))
        self._holders[label] = holder

    def _may_be_state(self, name: str, value: Any) -> bool:
        """A library's object, such as a writer of logs, is its process's own."""
        if name.startswith("__") and name != "__defaults__":
            return False
        is_theirs = type(value).__module__ in self._namespaces
        return is_theirs or hasattr(type(value), "state_dict") or not is_plain_object(value)


def _contents(holder: Any) -> Mapping[str, Any]:
    if isinstance(holder, types.CellType):
        with contextlib.suppress(ValueError):  # It is empty.
            return {"cell_contents": holder.cell_contents}
        return {}
    if isinstance(holder, types.FunctionType):
        return vars(holder) | {"__defaults__": holder.__defaults__}
    return dict(holder if isinstance(holder, dict) else vars(holder))
