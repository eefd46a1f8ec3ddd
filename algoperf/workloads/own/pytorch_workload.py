"""A user's `nn.Module` as a workload."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.conv import _ConvNd
from torch.nn.modules.dropout import _DropoutNd

from algoperf import pytorch_utils, spec
from algoperf.distributed import distribute_batch_norm, unwrap
from algoperf.errors import InputError
from algoperf.spec import ParameterType
from algoperf.workloads import pytorch_base
from algoperf.workloads.own.base import OwnWorkload

# The types of a layer's weight and of its bias.
_TYPES: dict[Any, tuple[ParameterType, ParameterType]] = {
    _ConvNd: (ParameterType.CONV_WEIGHT, ParameterType.BIAS),
    _BatchNorm: (ParameterType.BATCH_NORM_SCALE, ParameterType.BATCH_NORM_BIAS),
    (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm): (
        ParameterType.LAYER_NORM_SCALE,
        ParameterType.LAYER_NORM_BIAS,
    ),
    (nn.Embedding, nn.EmbeddingBag): (ParameterType.EMBEDDING, ParameterType.BIAS),
    nn.MultiheadAttention: (ParameterType.ATTENTION_QKV, ParameterType.ATTENTION_BIAS),
    nn.Module: (ParameterType.WEIGHT, ParameterType.BIAS),
}


class Workload(OwnWorkload, pytorch_base.PytorchWorkload):
    _layer_classes: dict[str, type]
    _own_rates: dict[str, float]

    def build_model(self) -> nn.Module:
        model = self.source.model()
        if not isinstance(model, nn.Module):
            raise InputError(
                f"{self.source.path}: model must return a torch.nn.Module, not this "
                f"{type(model).__name__}."
            )
        layers = dict(model.named_modules())
        self._layer_classes = {name: type(layer) for name, layer in layers.items()}
        self._own_rates = {
            name: layer.p for name, layer in layers.items() if isinstance(layer, _DropoutNd)
        }
        self._batch_norms = [name for name, each in layers.items() if isinstance(each, _BatchNorm)]
        return model

    def parameter_type(self, path: Sequence[str]) -> ParameterType:
        layer = self._layer_classes[".".join(path[:-1])]
        weight, bias = next(types for kind, types in _TYPES.items() if issubclass(layer, kind))
        return bias if "bias" in path[-1] else weight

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

    def loss_fn(
        self,
        label_batch: Any,
        logits_batch: Any,
        mask_batch: torch.Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, torch.Tensor]:
        losses = self.per_example_loss(label_batch, logits_batch, label_smoothing)
        return pytorch_base.masked_sum(losses, mask_batch)

    def is_output_params(self, param_key: spec.ParameterKey) -> bool:
        return param_key.rpartition(".")[0] == self._output_layer

    @functools.cached_property
    def _output_layer(self) -> str:
        return self.output_layer([name.rpartition(".")[0] for name in self.param_shapes])
