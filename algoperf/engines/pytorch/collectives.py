"""Collectives over nested values. With no process group, they act as if on a single rank."""

import collections
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

import torch
import torch.distributed as dist
from torch import nn

from algoperf.engines.pytorch.process import layout, unwrap

_T = TypeVar("_T")
_OPERATIONS = {"sum": dist.ReduceOp.SUM, "mean": dist.ReduceOp.SUM, "max": dist.ReduceOp.MAX}


def rank() -> int:
    """This process's rank among all hosts."""
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def barrier() -> None:
    if world_size() > 1:
        dist.barrier()


def reduce(values: Any, op: Literal["sum", "mean", "max"] = "mean") -> Any:
    """Reduces each tensor or number over the ranks. Numbers come back as floats."""
    if op not in _OPERATIONS:
        raise ValueError(f"op must be sum, mean or max, not {op!r}")

    def across(flat: torch.Tensor) -> torch.Tensor:
        # gloo and NCCL disagree about the sum of booleans.
        flat = flat.long() if flat.dtype == torch.bool and op != "max" else flat
        if world_size() > 1:
            dist.all_reduce(flat, _OPERATIONS[op])
        return flat / world_size() if op == "mean" else flat

    return _fused(values, across, _like)


def broadcast(values: Any, source: int = 0) -> Any:
    """The tensors and numbers of rank `source`. All ranks pass values of the same shapes."""

    def across(flat: torch.Tensor) -> torch.Tensor:
        if world_size() > 1:
            dist.broadcast(flat, source)
        return flat

    return _fused(values, across, _like)


def gather(values: Any, axis: int = 0) -> Any:
    """All ranks' tensors, joined along `axis` in rank order. Scalars become vectors."""

    def across(flat: torch.Tensor) -> torch.Tensor:
        rows = flat.expand(world_size(), -1).clone()
        if world_size() > 1:
            dist.all_gather(list(rows), flat)
        return rows

    def join(rows: torch.Tensor, leaf: Any) -> torch.Tensor:
        if not (shape := _shape(leaf)):
            return rows[:, 0]
        return torch.cat([row.view(shape) for row in rows], axis)

    return _fused(values, across, join)


def gather_objects(value: _T) -> list[_T]:
    """Every rank's picklable value, of any size, in rank order."""
    return gather_objects_over(None, value)


def gather_objects_over(group: dist.ProcessGroup | None, value: _T) -> list[_T]:
    gathered = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(gathered, value, group)
    return gathered


def distribute_batch_norm(model: nn.Module, how: Literal["mean", "broadcast"] = "mean") -> None:
    """Gives all ranks the same running statistics: their mean, or those of rank 0."""
    if how not in ("mean", "broadcast"):
        raise ValueError(f"how must be mean or broadcast, not {how!r}")
    buffers = unwrap(model).named_buffers()
    own = [value for name, value in buffers if name.endswith(("running_mean", "running_var"))]
    if world_size() > 1:
        # float64 keeps the mean of equal values exact, on any number of ranks.
        shared = reduce([value.double() for value in own]) if how == "mean" else broadcast(own)
        for value, new in zip(own, shared, strict=True):
            value.copy_(new)


def _fused(
    values: Any,
    across: Callable[[torch.Tensor], torch.Tensor],
    unpack: Callable[[torch.Tensor, Any], Any],
) -> Any:
    """Sends all leaves of one dtype through `across` at once, flat; the inputs stay as they are."""
    leaves: list[Any] = []
    _map_sorted(leaves.append, values)
    device, groups = layout().device, collections.defaultdict(list)
    # Scalars of any kind travel together, so that a dict of metrics costs one collective.
    for index, leaf in enumerate(leaves):
        is_exact_in_float64 = not _shape(leaf) and _is_real(leaf)
        groups[torch.float64 if is_exact_in_float64 else leaf.dtype].append(index)
    results = {}
    for dtype, indices in groups.items():
        own = [torch.as_tensor(leaves[i], dtype=dtype, device=device).detach() for i in indices]
        flat = across(torch.cat([tensor.reshape(-1) for tensor in own]))
        pieces = flat.split([math.prod(tensor.shape) for tensor in own], dim=-1)
        for index, piece in zip(indices, pieces, strict=True):
            leaf = leaves[index]
            if isinstance(leaf, torch.Tensor):
                piece = piece.to(leaf.device, leaf.dtype if leaf.is_floating_point() else None)
            results[index] = unpack(piece, leaf)
    remaining = map(results.pop, range(len(leaves)))
    return _map_sorted(lambda _: next(remaining), values)


def _map_sorted(function: Callable[[Any], Any], tree: Any) -> Any:
    """Visits a dict's keys in sorted order, since ranks may have inserted them differently."""
    if isinstance(tree, Mapping):
        mapped = {key: _map_sorted(function, tree[key]) for key in sorted(tree)}
        return {key: mapped[key] for key in tree}
    if isinstance(tree, list | tuple):
        items = [_map_sorted(function, value) for value in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    if tree is not None and not isinstance(tree, torch.Tensor | numbers.Real):
        raise TypeError(f"Expected tensors and numbers, not this {type(tree).__name__}")
    return None if tree is None else function(tree)


def _is_real(leaf: Any) -> bool:
    return not isinstance(leaf, torch.Tensor) or leaf.is_floating_point()


def _shape(leaf: Any) -> tuple[int, ...]:
    return tuple(leaf.shape) if isinstance(leaf, torch.Tensor) else ()


def _like(piece: torch.Tensor, leaf: Any) -> Any:
    return piece.view(leaf.shape) if isinstance(leaf, torch.Tensor) else piece.item()
