"""Checkpoint codecs for PyTorch's tensors, modules, optimizers and generators."""

import functools
from typing import Any

import torch
from torch import nn

from algoperf.checkpoint.codecs import (
    Codec,
    OnDevice,
    Parts,
    instance_of,
    object_codec,
    value_codec,
)
from algoperf.engines.pytorch.process import set_wrapper_state, unwrap, wrapper_state

_WRAPPER = "(wrapper)"


def _bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _split_storage(storage: torch.UntypedStorage) -> Parts:
    content = OnDevice(lambda: _bytes_of(storage).numpy(force=True))
    return {"bytes": content, "device": storage.device.type}


def _join_storage(parts: Parts, target: Any, _: type) -> torch.UntypedStorage:
    content = torch.from_numpy(parts["bytes"])
    if target is None or target.nbytes() != len(content):
        target = torch.UntypedStorage(len(content), device=parts["device"])
    _bytes_of(target).copy_(content)
    return target


def _is_dense_tensor(value: Any) -> bool:
    return (
        type(value) in (torch.Tensor, nn.Parameter)
        and value.layout == torch.strided
        and not (value.is_meta or value.is_quantized or value.is_nested)
    )


def _is_leaf(tensor: torch.Tensor) -> bool:
    """Autograd raises if it is asked about a view of a parameter that has changed since."""
    return (tensor._base is None or not tensor._base.requires_grad) and tensor.is_leaf


def _split_tensor(tensor: torch.Tensor) -> Parts:
    # The storage is a part of its own, so that views still share memory after a resume.
    return {
        "storage": tensor.untyped_storage(),
        "dtype": tensor.dtype,
        "offset": tensor.storage_offset(),
        "shape": tuple(tensor.shape),
        "stride": tensor.stride(),
        "is_parameter": isinstance(tensor, nn.Parameter),
        "requires_grad": _is_leaf(tensor) and tensor.requires_grad,
        "grad": tensor.grad if _is_leaf(tensor) else None,
        "attributes": dict(vars(tensor)) or None,
    }


def _join_tensor(parts: Parts, target: Any, _: type) -> torch.Tensor:
    view = torch.empty(0, dtype=parts["dtype"], device=parts["storage"].device)
    view.set_(parts["storage"], parts["offset"], parts["shape"], parts["stride"])
    if target is None:
        target = nn.Parameter(view, requires_grad=False) if parts["is_parameter"] else view
    else:
        target.data = view
    if _is_leaf(target):
        target.requires_grad_(parts["requires_grad"])
        target.grad = parts["grad"]
    vars(target).update(parts["attributes"] or {})
    return target


def _split_module(wrapped: nn.Module) -> Parts:
    model = unwrap(wrapped)
    parts: Parts = dict(model.named_parameters()) | dict(model.named_buffers())
    for prefix, module in model.named_modules():
        # Public attributes are state too, such as `training` and a frozen `momentum_backup`.
        for name, value in vars(module).items():
            if not name.startswith("_"):
                parts[f"{prefix}.{name}".lstrip(".")] = value
    if model is not wrapped:
        parts[_WRAPPER] = wrapper_state(wrapped)
    return parts


def _join_module(parts: Parts, target: nn.Module, _: type) -> nn.Module:
    model = unwrap(target)
    set_wrapper_state(target, parts.pop(_WRAPPER, {}))
    for path, value in parts.items():
        prefix, _dot, name = path.rpartition(".")
        setattr(model.get_submodule(prefix), name, value)
    return target


def _join_generator(parts: Parts, target: Any, _: type) -> torch.Generator:
    target = torch.Generator(parts["device"]) if target is None else target
    return target.set_state(torch.from_numpy(parts["state"]))


@functools.cache
def _dtype(name: str) -> torch.dtype:
    return {str(value): value for value in vars(torch).values() if type(value) is torch.dtype}[name]


CODECS = (
    Codec(
        "torch storage", instance_of(torch.UntypedStorage), _split_storage, _join_storage, bulk=True
    ),
    Codec(
        "torch tensor", _is_dense_tensor, _split_tensor, _join_tensor, address=torch.Tensor.data_ptr
    ),
    Codec("torch module", instance_of(nn.Module), _split_module, _join_module, "never", keyed=True),
    # state_dict is not enough: it leaves out an optimizer's own attributes, and loading it
    # casts the state to the parameters' dtype.
    object_codec(
        "torch optimizer", instance_of(torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler)
    ),
    Codec(
        "torch generator",
        instance_of(torch.Generator),
        lambda generator: {"state": generator.get_state().numpy(), "device": generator.device.type},
        _join_generator,
    ),
    value_codec("torch dtype", torch.dtype, str, _dtype),
    value_codec("torch device", torch.device, str, torch.device),
    value_codec("torch size", torch.Size, tuple, torch.Size),
)
