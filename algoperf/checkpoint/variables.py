"""The state that a submission keeps outside its optimizer state: in globals, classes, closures."""

import collections
import contextlib
import copy
import math
import types
from collections.abc import Iterator, Mapping
from typing import Any

from algoperf.checkpoint.codecs import is_plain_object

_ARRAYS = ("ndarray", "Tensor")
_LARGEST_ARRAY = 10**6


class Variables:
    """A submission's variables, by labels that are the same in every process with the same code."""

    def __init__(self, namespaces: Mapping[str, dict[str, Any]]) -> None:
        self._namespaces = dict(namespaces)
        self._holders: dict[str, Any] = dict(namespaces)
        self._seen: set[int] = set()
        for module, namespace in sorted(namespaces.items()):
            for name, value in list(namespace.items()):
                self.include(value, f"{module}.{name}")

    def include(self, value: Any, label: str) -> None:
        """Adds the variables in `value`, if it is a class or function of the submission."""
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

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Restores the variables on exit, including the contents of containers and small arrays."""
        before, copies = self.read(), {}
        waiting = list(before.values())
        while waiting:
            value = waiting.pop()
            if type(value).__module__ in self._namespaces and is_plain_object(value):
                value = getattr(value, "__dict__", None)
            if id(value) in copies:
                continue
            if isinstance(value, dict | list | set | collections.deque):
                copies[id(value)] = value, copy.copy(value)
                waiting += value.values() if isinstance(value, dict) else value
            elif type(value).__name__ in _ARRAYS and math.prod(value.shape) <= _LARGEST_ARRAY:
                copies[id(value)] = value, value.copy() if hasattr(value, "copy") else value.clone()
        try:
            yield
        finally:
            self._put_back(before)
            for value, contents in copies.values():
                _refill(value, contents)

    def _put_back(self, before: dict[str, Any]) -> None:
        for label, value in self.read().items():
            if label not in before and not isinstance(value, types.ModuleType):
                self._delete(label)
            elif before.get(label, value) is not value:
                self.write(label, before[label])

    def _delete(self, label: str) -> None:
        owner, _, name = label.rpartition(".")
        if isinstance(holder := self._holders[owner], dict):
            del holder[name]
        else:
            delattr(holder, name)

    def _hold(self, holder: Any, label: str) -> None:
        self._seen.add(id(holder))
        self._holders[label] = holder

    def _may_be_state(self, name: str, value: Any) -> bool:
        """A library's object, such as a log writer, belongs to its process, and is not state."""
        if name.startswith("__") and name != "__defaults__":
            return False
        is_theirs = type(value).__module__ in self._namespaces
        return is_theirs or hasattr(type(value), "state_dict") or not is_plain_object(value)


def _refill(target: Any, contents: Any) -> None:
    if type(target).__name__ in _ARRAYS:
        with contextlib.suppress(ValueError, RuntimeError):  # It is read-only.
            target[...] = contents
    elif _identities(target) != _identities(contents):
        target.clear()
        (target.update if isinstance(target, dict | set) else target.extend)(contents)


def _identities(container: Any) -> list[int]:
    return list(map(id, [*container, *(container.values() if isinstance(container, dict) else ())]))


def _contents(holder: Any) -> Mapping[str, Any]:
    if isinstance(holder, types.CellType):
        with contextlib.suppress(ValueError):  # It is empty.
            return {"cell_contents": holder.cell_contents}
        return {}
    if isinstance(holder, types.FunctionType):
        return vars(holder) | {"__defaults__": holder.__defaults__}
    return dict(holder if isinstance(holder, dict) else vars(holder))
