"""Swaps in other weights for an eval, and then restores the training weights exactly."""

import collections
import functools
from typing import Any

import torch
from torch import nn

from algoperf import pytorch_utils, spec
from algoperf.algorithms import wrapped
from algoperf.algorithms.recipe import Recipe
from algoperf.checkpoint.tags import stored_as
from algoperf.distributed import unwrap
from algoperf.engines.base import map_leaves


def enter_train_mode(optimizer: Any) -> bool:
    """Returns whether the optimizer has modes, in which Schedule-Free ones swap the weights."""
    if not all(callable(getattr(optimizer, name, None)) for name in ("eval", "train")):
        return False
    try:
        optimizer.train()
    except AttributeError:  # A wrapper has passed it on to an optimizer that has no modes.
        return False
    return True


def batch_norm_layers(model: nn.Module) -> list[Any]:
    return [layer for layer in model.modules() if getattr(layer, "running_mean", None) is not None]


def split(batch: Any, micro_batches: int) -> list[Any]:
    parts = wrapped.parts_of(batch, micro_batches)
    if parts == 1:
        return [batch]

    def rows(start: int, tensor: torch.Tensor) -> torch.Tensor:
        return tensor[start::parts].contiguous()

    return [map_leaves(functools.partial(rows, start), batch) for start in range(parts)]


@stored_as("pytorch eval weights")
class EvalWeights:
    """The weights to evaluate: those of optimizers with an eval mode, or else a moving average."""

    def __init__(
        self, workload: spec.Workload, model: nn.Module, optimizers: list[Any], recipe: Recipe
    ) -> None:
        self.workload = workload
        self.recipe = recipe
        self.optimizers = optimizers
        self.params: list[torch.Tensor] = list(model.parameters())
        self.average = None if optimizers else [param.detach().clone() for param in self.params]
        kept = recipe.batch_norm_batches if batch_norm_layers(model) else 0
        self.batches: collections.deque[Any] = collections.deque(maxlen=kept)
        self.set_aside: list[tuple[torch.Tensor, torch.Tensor]] = []

    @torch.no_grad()
    def observe(self, batch: Any, step: int) -> None:
        self.batches.append(batch)
        if self.average:
            torch._foreach_lerp_(self.average, self.params, self.recipe.average_weight(step))

    @torch.no_grad()
    def enter(self, weights: wrapped.Weights, rng: spec.RandomState, micro_batches: int) -> None:
        if self.set_aside:
            return
        model = unwrap(weights[0])
        statistics = [
            buffer for layer in batch_norm_layers(model) for buffer in layer.buffers(recurse=False)
        ]
        self.set_aside = [(tensor, tensor.clone()) for tensor in (*self.params, *statistics)]
        for optimizer in self.optimizers:
            optimizer.eval()
        if self.average:
            torch._foreach_copy_(self.params, self.average)
        if self.batches:
            parts = [part for batch in self.batches for part in split(batch, micro_batches)]
            self._refresh_batch_norm(model, weights[1], parts, rng)
            self.batches.clear()  # Otherwise the checkpoint that follows would hold them.

    def leave(self) -> None:
        if not self.set_aside:
            return
        with torch.no_grad():
            for optimizer in self.optimizers:
                optimizer.train()
            # `train` has rounded, and training must not depend on when evals fall.
            for tensor, original in self.set_aside:
                tensor.copy_(original)
        self.set_aside = []

    def _refresh_batch_norm(
        self, model: nn.Module, model_state: Any, batches: list[Any], rng: spec.RandomState
    ) -> None:
        """Replaces the running statistics by their mean over the batches."""
        layers, device = batch_norm_layers(model), self.params[0].device
        for layer in layers:
            pytorch_utils.update_batch_norm_fn(layer, True)
        momenta = [layer.momentum for layer in layers]
        mode = spec.ForwardPassMode.TRAIN
        with (
            torch.random.fork_rng([device] if device.type == "cuda" else []),
            torch.compiler.set_stance("force_eager"),  # Otherwise each momentum would compile anew.
        ):
            for count, batch in enumerate(batches, 1):
                for layer in layers:
                    layer.momentum = 1 / count
                self.workload.model_fn(model, batch, model_state, mode, rng, True, dropout_rate=0.0)
        for layer, momentum in zip(layers, momenta, strict=True):
            layer.momentum = momentum
