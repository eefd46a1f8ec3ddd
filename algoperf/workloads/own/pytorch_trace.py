"""Watches the operations of an `nn.Module`'s forward pass."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from algoperf.workloads.own import dataflow
from algoperf.workloads.own.dataflow import Dataflow, Modes, Operation, Trace, Value

# By ATen's name for the operation, less the underscores at its ends.
_OPERATIONS = {
    r".*(mm|mv|dot|linear|rnn|rnn_layer)|cdist_forward|euclidean_dist": Operation.PRODUCT,
    r"convolution": Operation.CONVOLUTION,
    r"embedding(_bag.*)?|index(_select)?|gather|take": Operation.LOOKUP,
    r"add": Operation.ADDITION,
    r"cat|stack": Operation.CONCATENATION,
    r"mul|div|sub": Operation.SCALING,
    r"r?sqrt|.*_(layer|group|rms|batch|vector)_norm.*": Operation.NORMALISATION,
    r".*": Operation.OTHER,
}
_DROPOUTS = ("native_dropout", "bernoulli_")


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def trace(model: nn.Module, inputs: Any) -> Trace:
    """Traces in the model's current mode. The pass may change the model, so give a spare one."""
    watcher = _Watcher(model, inputs)
    with (
        torch.no_grad(),
        torch.compiler.set_stance("force_eager"),
        nn.modules.module.register_module_forward_pre_hook(watcher.enter_layer),
        nn.modules.module.register_module_forward_hook(watcher.leave_layer, always_call=True),
        watcher,
    ):
        outputs = model(inputs)
    leaves, structure = pytree.tree_flatten(outputs)
    others = {at: leaf for at, leaf in enumerate(leaves) if not isinstance(leaf, torch.Tensor)}

    def rebuild(arrays: Sequence[Any]) -> Any:
        rest = iter(arrays)
        return structure.unflatten(
            others[at] if at in others else next(rest) for at in range(structure.num_leaves)
        )

    tensors = tensors_in(outputs)
    values = [watcher.value_of(tensor) for tensor in tensors]
    return Trace(list(map(to_numpy, tensors)), rebuild, values, watcher.flow.uses, watcher.modes)


def to_numpy(tensor: torch.Tensor) -> Any:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


class _Watcher(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, model: nn.Module, inputs: Any) -> None:
        super().__init__()
        self.flow = Dataflow()
        self.modes = Modes({}, {})
        self._names = {layer: name for name, layer in model.named_modules()}
        self._running = [""]
        self._values = WeakIdKeyDictionary()
        for tensor in tensors_in(inputs):
            self._values[_memory(tensor)] = dataflow.INPUT
        self._parameters = WeakIdKeyDictionary()
        for name, tensor in model.named_parameters():
            # cuDNN keeps all weights of a recurrent layer in one block.
            others = self.value_of(tensor).parameters
            self._parameters[_memory(tensor)] = dataflow.parameter(name, *others)

    def enter_layer(self, layer: Any, _: Any) -> None:
        self._running.append(name := self._names.get(layer, self._running[-1]))
        if isinstance(layer, _BatchNorm):
            self.modes.batch_norms[name] = layer.training or layer.running_mean is None

    def leave_layer(self, *_: Any) -> None:
        self._running.pop()

    def value_of(self, tensor: torch.Tensor) -> Value:
        memory = _memory(tensor)
        return self._parameters.get(memory) or self._values.get(memory, Value())

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = function.__name__.partition(".")[0]
        operands = [
            (self.value_of(tensor), () if tensor.is_nested else tuple(tensor.shape))
            for tensor in tensors_in((args, kwargs))
        ]
        operation = next(
            kind for names, kind in _OPERATIONS.items() if re.fullmatch(names, name.strip("_"))
        )
        value = self.flow.apply(operation, operands)
        if name in _DROPOUTS:
            self.modes.dropouts[self._running[-1]] = True
        results = function(*args, **kwargs or {})
        for tensor in tensors_in(results):
            self._values[_memory(tensor)] = value
        return results


def _memory(tensor: torch.Tensor) -> Any:
    """The storage that views share, so that a write into a slice marks the whole tensor."""
    return tensor.untyped_storage() if tensor.layout is torch.strided else tensor
