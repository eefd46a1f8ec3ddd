"""Finds the numbers that a PyTorch optimizer keeps, and scales those that are its rate."""

import contextlib
import types
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import torch

from algoperf import spec
from algoperf.checkpoint.tags import stored_as

Path: TypeAlias = tuple[Any, ...]
"""An index in the list of optimizers, and then keys and attributes. In a place, None is any key."""

_DEEPEST = 8
_NOT_ITS_OWN = (type, types.ModuleType, types.FunctionType, torch.nn.Module, spec.Workload)


def groups_of(*optimizers: Any) -> list[dict[str, Any]]:
    return [group for optimizer in optimizers for group in getattr(optimizer, "param_groups", [])]


def numbers_in(optimizers: Sequence[Any]) -> dict[Path, float]:
    seen: set[int] = set()

    def below(value: Any, path: Path) -> Iterator[tuple[Path, float]]:
        if id(value) in seen or len(path) > _DEEPEST:
            return
        seen.add(id(value))
        for key, item in _items(contents := _contents(value)):
            if not _is_number(item):
                yield from below(item, (*path, key))
            elif not isinstance(contents, tuple):
                yield (*path, key), float(item)

    return dict(below(optimizers, ()))


def place_of(path: Path) -> Path:
    """The path without its indices, so that it fits every group and parameter of any model."""
    keys = (key if isinstance(key, str) and key.isidentifier() else None for key in path[1:])
    return path[0], *keys


def write(holder: Any, key: Any, rate: float) -> None:
    if isinstance(holder[key], torch.Tensor):
        holder[key].fill_(rate)
    else:
        holder[key] = rate


@stored_as("pytorch other rates")
class OtherRates:
    """The rates that are not a group's `lr`. Checkpoints store its attributes by name."""

    def __init__(self, optimizers: Sequence[Any], places: Sequence[Path]) -> None:
        self.optimizers, self.places = optimizers, places
        self.peaks: dict[Path, float] = {}
        self.share = 1.0
        self.scale(1.0)

    def scale(self, share: float) -> None:
        for place in self.places:
            for path, holder in _holders(self.optimizers, place, ()):
                if path not in self.peaks:  # State that a step has made holds that step's rate.
                    self.peaks[path] = float(holder[path[-1]]) / self.share
                write(holder, path[-1], self.peaks[path] * share)
        self.share = share


def _holders(value: Any, place: Path, path: Path) -> Iterator[tuple[Path, Any]]:
    contents, wanted = _contents(value), place[len(path)]
    for key, item in _items(contents):
        if wanted is not None and not (type(key) is type(wanted) and key == wanted):
            continue
        if len(path) + 1 < len(place):
            yield from _holders(item, place, (*path, key))
        elif _is_number(item):
            yield (*path, key), contents


def _contents(value: Any) -> Any:
    if isinstance(value, dict | list | tuple):
        return value
    with contextlib.suppress(TypeError):
        return () if isinstance(value, _NOT_ITS_OWN) else vars(value)
    return ()


def _items(contents: Any) -> list[tuple[Any, Any]]:
    return list(contents.items() if isinstance(contents, dict) else enumerate(contents))


def _is_number(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        is_weight = isinstance(value, torch.nn.Parameter)
        return value.numel() == 1 and value.is_floating_point() and not is_weight
    return isinstance(value, int | float) and not isinstance(value, bool)
