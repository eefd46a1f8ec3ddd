"""A user's `nn.Module` as a workload."""

import contextlib
import functools
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.conv import _ConvNd
from torch.nn.modules.dropout import _DropoutNd
from torch.nn.modules.instancenorm import _InstanceNorm
from torch.utils import _pytree as pytree

from algoperf import pytorch_utils, spec
from algoperf.definitions import Definition
from algoperf.distributed import distribute_batch_norm, unwrap
from algoperf.engines.pytorch.process import layout
from algoperf.errors import InputError
from algoperf.spec import ParameterType
from algoperf.workloads import pytorch_base
from algoperf.workloads.own import calls, pytorch_trace, trees
from algoperf.workloads.own.base import OwnWorkload, Tracer
from algoperf.workloads.own.dataflow import Trace
from algoperf.workloads.own.losses import Losses
from algoperf.workloads.own.roles import Parameter, listed

_LINEAR = {"weight": ParameterType.WEIGHT, "bias": ParameterType.BIAS}
# By the layer's class, and then by the name that the class gives to the parameter.
_TYPES: dict[Any, dict[str, ParameterType]] = {
    (nn.Linear, nn.Bilinear): _LINEAR,
    _ConvNd: _LINEAR | {"weight": ParameterType.CONV_WEIGHT},
    _BatchNorm: {"weight": ParameterType.BATCH_NORM_SCALE, "bias": ParameterType.BATCH_NORM_BIAS},
    (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, _InstanceNorm): {
        "weight": ParameterType.LAYER_NORM_SCALE,
        "bias": ParameterType.LAYER_NORM_BIAS,
    },
    (nn.Embedding, nn.EmbeddingBag): {"weight": ParameterType.EMBEDDING},
    nn.MultiheadAttention: {
        "in_proj_weight": ParameterType.ATTENTION_QKV,
        "q_proj_weight": ParameterType.ATTENTION_Q,
        "k_proj_weight": ParameterType.ATTENTION_K,
        "v_proj_weight": ParameterType.ATTENTION_V,
        **dict.fromkeys(("in_proj_bias", "bias_k", "bias_v"), ParameterType.ATTENTION_BIAS),
    },
}


class Workload(OwnWorkload, pytorch_base.PytorchWorkload):
    separator = "."
    detached = staticmethod(torch.detach)
    arrays_in = staticmethod(pytorch_trace.tensors_in)
    _own_rates: dict[str, float]

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        self.has_unused_parameters = definition.get("find_unused_parameters", True)
        self._built: weakref.WeakValueDictionary[int, nn.Parameter] = weakref.WeakValueDictionary()

    def build_model(self) -> nn.Module:
        model = self.source.model()
        if not isinstance(model, nn.Module):
            raise InputError(
                f"{self.source.path}: model must return a torch.nn.Module, not this "
                f"{type(model).__name__}."
            )
        trained = {id(param): param for param in model.parameters() if param.requires_grad}
        if any(key in self._built for key in trained):
            raise InputError(
                f"{self.source.path}: model returns the same parameters each time, so one trial "
                "would go on from another's weights. Build the module inside the function."
            )
        self._built.update(trained)
        self._adapt(model)
        self._materialise(model)
        # A pretrained part often arrives in eval mode, and would stay in it.
        model.train()
        layers = dict(model.named_modules())
        self._own_rates = {
            name: layer.p for name, layer in layers.items() if isinstance(layer, _DropoutNd)
        }
        self._batch_norms = [
            name for name, layer in layers.items() if isinstance(layer, _BatchNorm)
        ]
        return model

    def _adapt(self, model: nn.Module) -> None:
        """Adapts inputs and outputs with hooks, which keep parameter names and work under DDP."""
        if isinstance(model, torch.jit.ScriptModule):  # It takes no hooks, so it gets inputs whole.
            self.arguments = lambda inputs: ((inputs,), {})
            return
        self.arguments = arguments = calls.passing(self.source, model.forward, self.some_inputs)

        def before(_: nn.Module, args: Any, kwargs: Any) -> calls.Arguments | None:
            return arguments(*args) if len(args) == 1 and not kwargs else None

        model.register_forward_pre_hook(before, with_kwargs=True, prepend=True)
        model.register_forward_hook(lambda _, __, outputs: calls.opened(outputs))

    @torch.no_grad()
    def _materialise(self, model: nn.Module) -> None:
        """Lazy layers learn their shapes from a first pass. Some run in training only."""
        for train in (train for train in (False, True) if _lazy(model)):
            inputs = trees.rows_of(self.some_inputs, [0, 0])
            for layer in (module for module in model.modules() if not _lazy(module)):
                pytorch_utils.update_batch_norm_fn(layer, False)
            model.train(train)(pytree.tree_map_only(np.ndarray, torch.tensor, inputs))
            model.apply(lambda layer: pytorch_utils.update_batch_norm_fn(layer, True))
        if names := _lazy(model):
            raise InputError(
                f"{self.source.path}: a forward pass does not reach the lazy {listed(names)}, so "
                "their shapes are unknown. State their sizes."
            )

    def spare_model(self) -> tuple[list[Parameter], Tracer]:
        model = self.build_model().to(_device())

        def trace(inputs: Any, train: bool) -> Trace:
            model.train(train)
            # A frozen part may be shared with the model that trains.
            model.apply(lambda layer: pytorch_utils.update_batch_norm_fn(layer, False))
            found = pytorch_trace.trace(model, _on_device(inputs))
            model.apply(lambda layer: pytorch_utils.update_batch_norm_fn(layer, True))
            if not found.outputs:
                raise InputError(
                    f"{self.source.path}: the model must return a tensor, or a dict, tuple or "
                    "object that holds tensors."
                )
            return found

        return _parameters(model), trace

    @contextlib.contextmanager
    def generators_kept(self) -> Iterator[None]:
        device = _device()
        gpus = [device] if device.type == "cuda" else []
        with super().generators_kept(), torch.random.fork_rng(gpus):
            yield

    def losses_on_host(self, outputs: Any, targets: Any, training: bool = False) -> Losses:
        with torch.no_grad():
            found = self.losses(_on_device(outputs), _on_device(targets), training)
        return pytree.tree_map_only(torch.Tensor, pytorch_trace.to_numpy, found)

    def align_ranks(self, params: nn.Module) -> None:
        distribute_batch_norm(params)

    def model_fn(
        self,
        params: nn.Module,
        augmented_and_preprocessed_input_batch: Mapping[str, Any],
        model_state: None,
        mode: spec.ForwardPassMode,
        rng: spec.RandomState,
        update_batch_norm: bool,
        dropout_rate: float | None = None,
    ) -> tuple[Any, None]:
        if mode == spec.ForwardPassMode.TRAIN:
            layer: Any = unwrap(params).get_submodule
            for name, own_rate in self._own_rates.items():
                layer(name).p = own_rate if dropout_rate is None else dropout_rate
            for name in self._batch_norms:
                pytorch_utils.update_batch_norm_fn(layer(name), update_batch_norm)
        inputs = augmented_and_preprocessed_input_batch["inputs"]
        return pytorch_base.forward(params, mode, inputs), None


def _lazy(model: nn.Module) -> list[str]:
    tensors = (*model.named_parameters(), *model.named_buffers())
    return [name for name, tensor in tensors if nn.parameter.is_lazy(tensor)]


def _parameters(model: nn.Module) -> list[Parameter]:
    names: dict[nn.Parameter, list[str]] = {}
    for name, param in model.named_parameters(remove_duplicate=False):
        names.setdefault(param, []).append(name)
    layers = dict(model.named_modules(remove_duplicate=False))
    return [
        Parameter(aliases, tuple(param.shape), _type(layers, aliases))
        for param, aliases in names.items()
    ]


def _type(layers: Mapping[str, nn.Module], names: list[str]) -> ParameterType | None:
    found = [
        types[leaf]
        for layer, _, leaf in (name.rpartition(".") for name in names)
        for kind, types in _TYPES.items()
        if isinstance(layers[layer], kind) and leaf in types
    ]
    # A head that is tied to a table is that table, whichever was registered first.
    return ParameterType.EMBEDDING if ParameterType.EMBEDDING in found else next(iter(found), None)


def _device() -> torch.device:
    """A model may need its GPU's kernels. On an XLA device, each try would compile."""
    device = layout().device
    return device if device.type == "cuda" else torch.device("cpu")


def _on_device(tree: Any) -> Any:
    return pytree.tree_map_only(np.ndarray, functools.partial(torch.tensor, device=_device()), tree)
