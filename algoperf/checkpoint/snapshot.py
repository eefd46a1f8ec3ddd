"""Turns a trial's state into arrays plus a JSON skeleton, and back, with no pickled code.

Functions, models and the like cannot be stored as data, but a resumed trial makes them again when
it initialises. So each object that was already in the initial state is saved with its place there,
its *origin*, and is restored into the object at that place in the new process. All else is made
anew. Objects that were shared stay shared, and an object's address becomes its new one.
"""

import collections
import contextlib
import dataclasses
import hashlib
import logging as python_logging
import sys
import threading
import types
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from absl import logging

from algoperf.checkpoint import codecs, tags
from algoperf.checkpoint.codecs import Codec, OnDevice, Parts
from algoperf.checkpoint.tags import name_of
from algoperf.checkpoint.variables import Variables

Arrays: TypeAlias = dict[str, Callable[[], np.ndarray]]
"""Maps each array's content hash to a function that reads it, until the state changes."""

_PRIMITIVES = (type(None), bool, int, float, str)
_STANDARD_CLASSES = (
    *(dict, list, set, frozenset, tuple, int, float, str),
    *(collections.OrderedDict, collections.defaultdict, collections.Counter, collections.deque),
    types.SimpleNamespace,
)
_STATELESS: tuple[type, ...] = (
    types.ModuleType,
    type,
    python_logging.Logger,
    type(threading.Lock()),
)
_LOST = object()
_VARIABLE = "variable "


class MismatchError(Exception):
    """The saved state needs something that the freshly initialised one lacks."""


def _is_array(value: Any) -> bool:
    return type(value) is OnDevice or (type(value) is np.ndarray and not value.dtype.hasobject)


def _join_array(parts: Parts, target: Any, _: type) -> np.ndarray:
    data = parts["data"]
    if target is None or (target.shape, target.dtype) != (data.shape, data.dtype):
        return data
    if target.flags.writeable:
        target[...] = data
    return target


class _Blob:
    def __init__(self, array: np.ndarray | OnDevice) -> None:
        self.read = array.read if isinstance(array, OnDevice) else lambda: array


_ARRAY = Codec("array", _is_array, lambda array: {"data": _Blob(array)}, _join_array, bulk=True)


@dataclasses.dataclass
class _Encoding:
    seen: dict[int, tuple[int, Any]] = dataclasses.field(default_factory=dict)
    arrays: Arrays = dataclasses.field(default_factory=dict)
    unheld: dict[str, str] = dataclasses.field(default_factory=dict)
    loses_an_object: bool = False
    is_of_variable: bool = False
    """A variable's encoding stops at objects that belong to the state itself."""


class Snapshotter:
    """Saves and restores a state. Objects of the `stateless` types are kept, not saved."""

    def __init__(
        self,
        initial: Any,
        framework_codecs: Iterable[Codec],
        stateless: Iterable[type] = (),
        namespaces: Mapping[str, dict[str, Any]] | None = None,
    ) -> None:
        """The variables of the `namespaces` are saved too, once they have changed."""
        self.unheld: dict[str, str] = {}
        """Maps each class that the last `save` could not store to its place in the state."""
        self._codecs = {codec.name: codec for codec in (*framework_codecs, _ARRAY, *codecs.CODECS)}
        self._stateless = (*_STATELESS, *stateless)
        self._definitions: dict[str, Any] = {name_of(cls): cls for cls in _STANDARD_CLASSES}
        self._origins: dict[int, tuple[str, Any]] = {}
        self._addresses: dict[int, tuple[str, str]] = {}
        self._survey(initial, "")
        self._variables = Variables(namespaces or {})
        for path, value in self._origins.values():
            self._variables.include(value, path)
        for label, value in self._variables.read().items():
            with contextlib.suppress(Exception):
                self._survey(value, _VARIABLE + label)
        self._find_addresses()
        self._first_variables = {label: node for label, _, node, _ in self._encoded_variables()}

    def save(self, state: Any) -> tuple[Any, Arrays]:
        """The skeleton, and the arrays that it names."""
        self._find_addresses()
        skeleton = self._encode(state, "", encoding := _Encoding())
        for name in [name for name in encoding.unheld if name not in self.unheld]:
            logging.warning(
                "A checkpoint cannot hold %s. If that changes, the trial cannot resume.",
                described(name, encoding.unheld[name]),
            )
        self.unheld = dict(encoding.unheld)
        if changed := self._changed_variables():
            skeleton["variables"] = self._encode(changed, "", encoding)
        self._forget_all_but(encoding.seen)
        return skeleton, encoding.arrays

    def restore(self, skeleton: Any, read_array: Callable[[str], np.ndarray]) -> Any:
        """Fills the initial state's objects in place, and returns the saved state."""
        restored: dict[int, Any] = {}
        context = dict(self._origins.values()), restored, read_array
        state = self._decode(skeleton, "", *context)
        if isinstance(skeleton, dict) and "variables" in skeleton:
            for label, value in self._decode(skeleton["variables"], "", *context).items():
                self._variables.write(label, value)
        self._forget_all_but({id(value) for value in restored.values()})
        return state

    def holds(self, value: Any) -> bool:
        """Whether the value is part of the initial state."""
        return id(value) in self._origins

    def _forget_all_but(self, identities: Container[int]) -> None:
        # Otherwise we would keep alive whatever the submission has replaced.
        self._origins = {
            key: origin
            for key, origin in self._origins.items()
            if key in identities or origin[0].startswith(_VARIABLE)
        }

    def _find_addresses(self) -> None:
        self._addresses = {key: (path, "id") for key, (path, _) in self._origins.items()}
        for codec in (codec for codec in self._codecs.values() if codec.address):
            for path, value in self._origins.values():
                if codec.address and codec.matches(value) and (address := codec.address(value)):
                    self._addresses.setdefault(address, (path, codec.name))

    def _encoded_variables(self) -> Iterator[tuple[str, Any, Any, bool]]:
        """Yields each variable's label, value and skeleton, and whether it was fully encoded."""
        for label, value in self._variables.read().items():
            encoding = _Encoding(is_of_variable=True)
            try:
                node = self._encode(value, "", encoding)
            except Exception:  # For example, JAX has traced or donated the array.
                continue
            yield label, value, node, not encoding.loses_an_object

    def _changed_variables(self) -> dict[str, Any]:
        """Saves all or none, since an "is ready" flag must not be restored without its cache."""
        changed = [
            (label, value, is_whole)
            for label, value, node, is_whole in self._encoded_variables()
            if repr(node) != repr(self._first_variables.get(label, _LOST))
        ]
        if all(is_whole for _, _, is_whole in changed):
            return {label: value for label, value, _ in changed}
        for label, value, is_whole in changed:
            if is_whole and not isinstance(value, bool):
                self.unheld[_VARIABLE + label] = ""
        return {}

    def _codec(self, value: Any, has_origin: bool) -> Codec | None:
        if isinstance(value, self._stateless):
            return None
        for codec in self._codecs.values():
            if codec.matches(value) and (has_origin or codec.creation != "never"):
                return codec
        return None

    def _survey(self, value: Any, path: str) -> None:
        if type(value) in _PRIMITIVES or id(value) in self._origins:
            return
        codec = self._codec(value, has_origin=True)
        if codec is None or codec.mutable:
            self._origins[id(value)] = path, value
        if codec and not codec.bulk:
            self._definitions[name_of(type(value))] = type(value)
            for label, part in codec.split(value).items():
                self._survey(part, f"{path}[{label!r}]")

    def _find(self, name: str) -> Any:
        """Looks up a class or function among those already loaded. It imports nothing."""
        if name.startswith("algoperf:"):
            return tags.CLASSES.get(name)
        if name in self._definitions:
            return self._definitions[name]
        module, _, qualified_name = name.partition(":")
        found = None if codecs.is_standard(module) else sys.modules.get(module)
        for attribute in qualified_name.split("."):
            found = getattr(found, "__dict__", {}).get(attribute)
        # A class with `__del__` is refused, since that would run on attributes from the file.
        return found if callable(found) and not hasattr(found, "__del__") else None

    def _encode(self, value: Any, path: str, encoding: _Encoding) -> Any:
        if type(value) is int and value in self._addresses:
            origin, how = self._addresses[value]
            return {"kind": "address", "origin": origin, "by": how}
        if type(value) in _PRIMITIVES:
            return value
        if isinstance(value, _Blob):
            return _store(value.read, encoding.arrays)
        if id(value) in (seen := encoding.seen):
            return {"kind": "reference", "id": seen[id(value)][0]}
        node: dict[str, Any] = {"class": name_of(np.ndarray if _is_array(value) else type(value))}
        if has_origin := id(value) in self._origins:
            node["origin"] = self._origins[id(value)][0]
            if encoding.is_of_variable and not node["origin"].startswith(_VARIABLE):
                return node
        codec = self._codec(value, has_origin)
        if codec is None or codec.mutable:
            node["id"] = len(seen)
            # Holding the value keeps a temporary part's identity from being reused.
            seen[id(value)] = node["id"], value
        if codec and (has_origin or self._class(codec, node["class"], ()) is not _LOST):
            parts = codec.split(value).items()
            return node | {
                "kind": codec.name,
                "parts": {k: self._encode(v, f"{path}[{k!r}]", encoding) for k, v in parts},
            }
        if not has_origin and self._find(name_of(value)) is value:
            return node | {"kind": "named", "name": name_of(value)}
        encoding.loses_an_object |= not has_origin
        if not (has_origin and (callable(value) or isinstance(value, self._stateless))):
            encoding.unheld.setdefault(type(value).__name__, path)
        return node | {"kind": "opaque"}

    def _class(self, codec: Codec, name: str, fields: Iterable[str]) -> Any:
        if not codec.needs_class:
            return None
        if isinstance(cls := self._find(name), type):
            return cls
        if codec.name == "named tuple":
            # The class was made at run time, as that of `hyperparameters` is, so it is made again.
            label = name.replace(":", ".").rpartition(".")[2]
            return collections.namedtuple(label, list(fields), rename=True)
        return _LOST

    def _decode(
        self,
        node: Any,
        path: str,
        initial: dict[str, Any],
        restored: dict[int, Any],
        read_array: Callable[[str], np.ndarray],
    ) -> Any:
        if not isinstance(node, dict):
            return node
        if node["kind"] == "blob":
            return _load(node, read_array)
        if node["kind"] == "reference":
            return restored[node["id"]]
        target = initial.get(node.get("origin", "none"))
        if node["kind"] == "address":
            if target is None:
                raise MismatchError(f"state{path} names an object that is no longer there")
            return getattr(self._codecs.get(node["by"]), "address", id)(target)
        if name_of(type(target)) != node["class"]:
            target = None
        if node["kind"] in ("opaque", "named"):
            value = self._find(node["name"]) if node["kind"] == "named" else target
            restored[node["id"]] = _LOST if value is None else value
            return restored[node["id"]]

        codec = self._codecs[node["kind"]]
        cls: Any = type(target)
        if target is None:
            cls = self._class(codec, node["class"], node["parts"])
        if target is None and (cls is _LOST or codec.creation == "never"):
            raise MismatchError(f"state{path} was a {node['class']}, which is no longer there")
        is_initial = target is not None
        if target is None and codec.creation == "empty":
            target = cls.__new__(cls)
        if target is not None:
            restored[node["id"]] = target  # Before its parts, which may refer back to it.
        parts = {
            label: self._decode(part, f"{path}[{label!r}]", initial, restored, read_array)
            for label, part in node["parts"].items()
        }
        value = codec.join(_without_lost(parts, codec, target if is_initial else None), target, cls)
        if codec.mutable:
            restored[node["id"]] = value
        return value


def described(name: str, path: str) -> str:
    """Puts an entry of `unheld` into words."""
    return f"the {name} at state{path}" if path else f"the {name}"


def _without_lost(parts: Parts, codec: Codec, initial: Any) -> Parts:
    """Resets each part that could not be saved to its initial value, or else drops it."""
    for label in [label for label, part in parts.items() if part is _LOST]:
        before = codec.split(initial) if codec.keyed and initial is not None else {}
        if codec.keyed and label not in before:
            del parts[label]
        else:
            parts[label] = before.get(label)
    return parts


def _store(read: Callable[[], np.ndarray], arrays: Arrays) -> dict[str, Any]:
    array = np.asarray(read(), order="C")
    digest = hashlib.sha256(f"{array.dtype} {array.shape}".encode())
    digest.update(array.reshape(-1).view(np.uint8).data)
    node, stored_type = {"kind": "blob", "name": digest.hexdigest()[:32]}, array.dtype
    if array.dtype.isbuiltin == 2:
        # The .npy format does not know added types, such as bfloat16.
        node["dtype"], stored_type = array.dtype.name, np.dtype(f"u{array.itemsize}")
    arrays[node["name"]] = lambda: np.asarray(read(), order="C").view(stored_type)
    return node


def _load(node: dict[str, Any], read_array: Callable[[str], np.ndarray]) -> np.ndarray:
    array = read_array(node["name"])
    return array.view(node["dtype"]) if "dtype" in node else array
