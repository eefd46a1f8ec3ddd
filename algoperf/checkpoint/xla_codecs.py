"""The checkpoint codec for tensors on XLA devices, which have no storage to read."""

from typing import Any

import torch
import torch_xla

from algoperf.checkpoint import pytorch_codecs
from algoperf.checkpoint.codecs import Codec, Parts


def _is_on_xla(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type == "xla"


def _split(tensor: torch.Tensor) -> Parts:
    return {"data": tensor.detach().cpu(), "grad": tensor.grad if tensor.is_leaf else None}


def _join(parts: Parts, target: Any, _: type) -> torch.Tensor:
    value = parts["data"].to(torch_xla.device())
    if target is None or (target.shape, target.dtype) != (value.shape, value.dtype):
        target = value
    else:
        target.data = value
    target.grad = parts["grad"]
    return target


CODECS = (Codec("xla tensor", _is_on_xla, _split, _join, bulk=True), *pytorch_codecs.CODECS)
