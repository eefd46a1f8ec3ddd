"""Codecs that split Python and NumPy values into parts for a checkpoint, and join them again.

A codec's name and the labels of its parts are the checkpoint format: never change one.
"""

import collections
import contextlib
import enum
import importlib
import pathlib
import random
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

Parts: TypeAlias = dict[str, Any]

_STATE_DICT = "(state_dict)"


class Codec(NamedTuple):
    """`split(value)` gives labelled parts, which are saved in turn.

    `join(parts, target, cls)` gives the value back. `target` is the matching object of the freshly
    initialised state, to be filled in place. Where there is none, `creation` decides: the target is
    an "empty" instance of `cls`; or None, for "join" to make one; or it is "never" possible.
    """

    name: str
    matches: Callable[[Any], bool]
    split: Callable[[Any], Parts]
    join: Callable[[Parts, Any, Any], Any]
    creation: Literal["empty", "join", "never"] = "join"
    needs_class: bool = False
    keyed: bool = False
    """Whether parts go by name, so that one can be left out without shifting the others."""
    bulk: bool = False
    """Whether the value holds only array data, which is costly to split."""
    mutable: bool = True
    address: Callable[[Any], int] | None = None
    """Gives an address of the object other than its `id`. It is valid in this process only."""


class OnDevice(NamedTuple):
    """An array on a device, which `read` copies to the host only while it is needed."""

    read: Callable[[], np.ndarray]


def of_engine(backend: str) -> tuple[Codec, ...]:
    """The codecs for that engine's own objects. Importing them imports its framework."""
    return importlib.import_module(f"algoperf.checkpoint.{backend}_codecs").CODECS


def instance_of(*classes: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, classes)


def value_codec(
    name: str, cls: type, encode: Callable[[Any], Any], decode: Callable[[Any], Any]
) -> Codec:
    """Makes a codec for an immutable value that can be encoded as one simpler value."""
    return Codec(
        name,
        instance_of(cls),
        lambda value: {"value": encode(value)},
        lambda parts, _, __: decode(parts["value"]),
        mutable=False,
    )


def is_standard(module_name: str) -> bool:
    return module_name.partition(".")[0] in sys.stdlib_module_names


def _numbered(items: Iterable[Any]) -> Parts:
    return {str(index): item for index, item in enumerate(items)}


def _refill(parts: Parts, target: Any, _: type) -> Any:
    target.clear()
    (target.update if isinstance(target, set) else target.extend)(parts.values())
    return target


def _join_deque(parts: Parts, target: Any, _: type) -> Any:
    maxlen = parts.pop("maxlen")
    collections.deque.__init__(target, parts.values(), maxlen)
    return target


def _has_text_keys(value: Any) -> bool:
    return type(value) in (dict, collections.OrderedDict) and all(type(k) is str for k in value)


def _join_dict(parts: Parts, target: Any, _: type) -> Any:
    target.clear()
    for key, value in parts.items():
        target[key] = value
    return target


def _split_mapping(mapping: dict[Any, Any]) -> Parts:
    parts: Parts = {"keys": tuple(mapping), "values": tuple(mapping.values())}
    if isinstance(mapping, collections.defaultdict):
        parts["default_factory"] = mapping.default_factory
    if attributes := getattr(mapping, "__dict__", None):
        parts["attributes"] = dict(attributes)
    return parts


def _join_mapping(parts: Parts, target: Any, cls: type) -> Any:
    if "default_factory" in parts:
        target.default_factory = parts["default_factory"]
    if "attributes" in parts:
        vars(target).update(parts["attributes"])
    return _join_dict(dict(zip(parts["keys"], parts["values"], strict=True)), target, cls)


def _slots(cls: type) -> dict[str, Any]:
    return {
        name: member
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


def is_plain_object(value: Any) -> bool:
    """Whether the object's whole state is in its attributes."""
    cls = type(value)
    if cls is types.SimpleNamespace:
        return True
    has_attributes = hasattr(value, "__dict__") or hasattr(cls, "__slots__")
    return has_attributes and cls.__new__ is object.__new__ and not is_standard(cls.__module__)


def _split_object(value: Any) -> Parts:
    slots = {name: getattr(value, name) for name in _slots(type(value)) if hasattr(value, name)}
    parts = {**getattr(value, "__dict__", {}), **slots}
    # The state dicts of torch.optim hold nothing beyond the attributes.
    if _has_state_dict(value) and not type(value).state_dict.__module__.startswith("torch.optim."):
        with contextlib.suppress(Exception):  # A sharded optimizer, for one, refuses.
            parts[_STATE_DICT] = value.state_dict()
    return parts


def _join_object(parts: Parts, target: Any, cls: type) -> Any:
    # This avoids setattr, which frozen dataclasses refuse, and which would run properties.
    slots, state_dict = _slots(cls), parts.pop(_STATE_DICT, None)
    attributes = getattr(target, "__dict__", {})
    attributes.clear()
    for name, value in parts.items():
        if name in slots:
            slots[name].__set__(target, value)
        else:
            attributes[name] = value
    # Loading a state dict copies and casts, so it is done only if the attributes fell short.
    if state_dict is not None and not _are_equal(state_dict, target.state_dict()):
        _load_state_dict(target, state_dict)
    return target


def _are_equal(saved: Any, present: Any) -> bool:
    if saved is present or type(saved) is not type(present):
        return saved is present
    if isinstance(saved, dict):
        return all(key in present and _are_equal(saved[key], present[key]) for key in saved)
    if isinstance(saved, list | tuple):
        return len(saved) == len(present) and all(map(_are_equal, saved, present))
    if hasattr(saved, "shape"):
        return saved.shape == present.shape and bool((saved == present).all())
    return bool(saved == present)


def _load_state_dict(target: Any, state_dict: Any) -> None:
    """Keeps the `param_groups` objects: PyTorch replaces them, but a wrapper may share them."""
    owners = (target, *getattr(target, "__dict__", {}).values())
    groups = [
        (owner, owner.param_groups)
        for owner in owners
        if "param_groups" in getattr(owner, "__dict__", ())
    ]
    target.load_state_dict(state_dict)
    for owner, shared in groups:
        for group, loaded in zip(shared, owner.param_groups, strict=False):
            group.update(loaded)
        owner.param_groups = shared


def object_codec(name: str, matches: Callable[[Any], bool]) -> Codec:
    return Codec(name, matches, _split_object, _join_object, "empty", needs_class=True, keyed=True)


def _has_state_dict(value: Any) -> bool:
    return hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict")


def _join_state_dict(parts: Parts, target: Any, _: type) -> Any:
    _load_state_dict(target, parts["state_dict"])
    return target


def _join_python_random(parts: Parts, target: Any, _: type) -> random.Random:
    target = target or random.Random()
    target.setstate(parts["state"])
    return target


def _join_random_state(parts: Parts, target: Any, _: type) -> np.random.RandomState:
    target = target or np.random.RandomState()
    target.set_state(parts["state"])
    return target


def _join_generator(parts: Parts, target: Any, _: type) -> np.random.Generator:
    kinds = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}
    target = target or np.random.Generator(kinds[parts["state"]["bit_generator"]]())
    target.bit_generator.state = parts["state"]
    return target


CODECS = (
    Codec(
        "enum",
        instance_of(enum.Enum),
        lambda member: {"value": member.value},
        lambda parts, _, cls: cls(parts["value"]),
        needs_class=True,
        mutable=False,
    ),
    Codec("dict", _has_text_keys, dict, _join_dict, "empty", needs_class=True, keyed=True),
    Codec("mapping", instance_of(dict), _split_mapping, _join_mapping, "empty", needs_class=True),
    Codec("collection", instance_of(list, set), _numbered, _refill, "empty", needs_class=True),
    Codec(
        "deque",
        instance_of(collections.deque),
        lambda deque: {"maxlen": deque.maxlen, **_numbered(deque)},
        _join_deque,
        "empty",
        needs_class=True,
    ),
    Codec(
        "named tuple",
        lambda value: isinstance(value, tuple) and hasattr(value, "_fields"),
        lambda value: dict(zip(value._fields, value, strict=True)),
        lambda parts, _, cls: tuple.__new__(cls, parts.values()),
        needs_class=True,
        mutable=False,
    ),
    Codec(
        "tuple",
        lambda value: type(value) in (tuple, frozenset),
        _numbered,
        lambda parts, _, cls: cls(parts.values()),
        needs_class=True,
        mutable=False,
    ),
    value_codec("numpy scalar", np.generic, np.asarray, lambda array: array[()]),
    value_codec("numpy dtype", np.dtype, lambda dtype: np.empty(0, dtype), lambda a: a.dtype),
    value_codec("bytes", bytes, lambda raw: np.frombuffer(raw, np.uint8), np.ndarray.tobytes),
    value_codec("complex", complex, repr, complex),
    value_codec("range", range, lambda r: (r.start, r.stop, r.step), lambda ends: range(*ends)),
    value_codec("slice", slice, lambda s: (s.start, s.stop, s.step), lambda ends: slice(*ends)),
    value_codec("path", pathlib.Path, str, pathlib.Path),
    Codec(
        "python random",
        lambda value: type(value) is random.Random,
        lambda generator: {"state": generator.getstate()},
        _join_python_random,
    ),
    Codec(
        "numpy random state",
        instance_of(np.random.RandomState),
        lambda generator: {"state": generator.get_state(legacy=False)},
        _join_random_state,
    ),
    Codec(
        "numpy generator",
        instance_of(np.random.Generator),
        lambda generator: {"state": generator.bit_generator.state},
        _join_generator,
    ),
    object_codec("object", is_plain_object),
    Codec(
        "state dict",
        _has_state_dict,
        lambda value: {"state_dict": value.state_dict()},
        _join_state_dict,
        "never",
    ),
)
