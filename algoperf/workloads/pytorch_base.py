"""What all PyTorch workloads share."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from algoperf import spec
from algoperf.engines.pytorch.process import unwrap, wrap
from algoperf.workloads.base import DefinedWorkload

# The standard deviation of a unit normal that is cut off at ±2.
_TRUNCATED_STDDEV = 0.87962566103423978
_Layer = TypeVar("_Layer", nn.Linear, nn.Conv2d, nn.ConvTranspose2d)


def model_fn_with(default_rate: float) -> Callable[..., tuple[spec.Tensor, None]]:
    """The `model_fn` of a model without batch norm. Its signature shows the default rate."""

    def model_fn(
        self: "PytorchWorkload",
        params: nn.Module,
        augmented_and_preprocessed_input_batch: Mapping[str, spec.Tensor],
        model_state: None,
        mode: spec.ForwardPassMode,
        rng: spec.RandomState,
        update_batch_norm: bool,
        dropout_rate: float = default_rate,
    ) -> tuple[spec.Tensor, None]:
        inputs = self.model_inputs(augmented_and_preprocessed_input_batch, model_state)
        return forward(params, mode, inputs, dropout_rate), None

    return model_fn


def masked_sum(losses: Tensor, mask: Tensor | None) -> dict[str, Tensor]:
    """What `loss_fn` returns, from a loss for each example."""
    if mask is None:
        count = torch.full((), len(losses), device=losses.device)
    else:
        losses, count = losses * mask, mask.sum()
    return {"summed": losses.sum(), "n_valid_examples": count, "per_example": losses}


class PytorchWorkload(DefinedWorkload):
    framework = "pytorch"
    arrays = torch
    model_fn = model_fn_with(0.0)
    masked_sum = staticmethod(masked_sum)
    has_unused_parameters = False
    """Whether a step may leave some without a gradient, which DDP must then look for."""

    def init_model_fn(self, rng: spec.RandomState) -> spec.ModelInitState:
        words = np.asarray(rng).astype(np.uint32).reshape(-1)
        seed = np.random.SeedSequence(words).generate_state(1, np.uint64).item()
        return wrap(self._seeded_model(seed), self.has_unused_parameters), None

    def _seeded_model(self, seed: int) -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            model = self.build_model()
        for name, value in model.named_parameters():
            if (scale := self.init_scale(name, name.rpartition(".")[2], value.ndim)) != 1:
                value.detach().mul_(scale)
        self._shapes = {name: tuple(value.shape) for name, value in model.named_parameters()}
        return model

    @functools.cached_property
    def param_shapes(self) -> spec.ParameterShapeTree:
        if not hasattr(self, "_shapes"):
            self._seeded_model(0)
        return {name: spec.ShapeTuple(shape) for name, shape in self._shapes.items()}

    @functools.cached_property
    def model_params_types(self) -> spec.ParameterTypeTree:
        return {name: self.parameter_type(name.split(".")) for name in self.param_shapes}

    def is_output_params(self, param_key: spec.ParameterKey) -> bool:
        return param_key in (f"{self.output_layer}.weight", f"{self.output_layer}.bias")

    def binary_losses(self, labels: Tensor, logits: Tensor) -> Tensor:
        targets = labels.to(logits.dtype)
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")

    def token_losses(self, labels: Tensor, logits: Tensor, smoothing: float) -> Tensor:
        return functional.cross_entropy(
            logits.reshape(-1, logits.shape[-1]),
            labels.reshape(-1).long(),
            reduction="none",
            label_smoothing=smoothing,
        ).view(labels.shape)

    def probabilities(self, logits: Tensor, independent: bool) -> Tensor:
        return logits.sigmoid() if independent else logits.softmax(dim=-1)

    def predict(self, params: nn.Module, model_state: spec.ModelAuxiliaryState, batch: Any) -> Any:
        # Without the wrapper, an eval makes no collective call. The mode is put back, so that
        # training does not depend on when evals fall.
        model = unwrap(params)
        modes = [(module, module.training) for module in model.modules()]
        try:
            with torch.no_grad():
                return self.eval_outputs(model, model_state, batch, np.zeros(2, np.int32))
        finally:
            for module, training in modes:
                module.training = training


def forward(model: nn.Module, mode: spec.ForwardPassMode, *inputs: Any) -> Any:
    """Calls the model in train mode, or in eval mode and without gradients."""
    training = mode == spec.ForwardPassMode.TRAIN
    if model.training != training:
        model.train(training)
    if training:
        return model(*inputs)
    with torch.no_grad():
        return model(*inputs)


def lecun_normal_(layer: _Layer) -> _Layer:
    stddev = math.sqrt(1 / layer.weight[0].numel()) / _TRUNCATED_STDDEV
    nn.init.trunc_normal_(layer.weight, std=stddev, a=-2 * stddev, b=2 * stddev)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def softmax_cross_entropy(
    label_batch: Tensor,
    logits_batch: Tensor,
    mask_batch: Tensor | None = None,
    label_smoothing: float = 0.0,
) -> dict[str, Tensor]:
    """A `loss_fn` whose labels are integers, or rows of probabilities."""
    losses = functional.cross_entropy(
        logits_batch, label_batch, reduction="none", label_smoothing=label_smoothing
    )
    return masked_sum(losses, mask_batch)
