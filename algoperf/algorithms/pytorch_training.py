"""The training step around any `torch.optim.Optimizer`."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from algoperf import distributed, spec
from algoperf.algorithms import parameters, pytorch_evaluation, wrapped
from algoperf.algorithms.factories import Factory
from algoperf.algorithms.loss_scale import loss_scale_for
from algoperf.algorithms.recipe import Recipe
from algoperf.algorithms.wrapped import Weights
from algoperf.errors import InputError


class PytorchSubmission(wrapped.WrappedSubmission):
    framework = "pytorch"

    def __init__(
        self, make: Callable[..., Any], batch_sizes: Mapping[str, int], defaults: Mapping[str, Any]
    ) -> None:
        super().__init__(Factory(make, positional=1), batch_sizes, defaults)

    def _trainer(
        self, workload: spec.Workload, weights: Weights, recipe: Recipe, arguments: dict[str, Any]
    ) -> "Trainer":
        model = distributed.unwrap(weights[0])
        info = parameters.of_pytorch(workload, model)
        supplies = {"workload": workload, "param_info": info}
        made = self.factory(list(info), supplies=supplies, **arguments)
        optimizers = list(made) if isinstance(made, list | tuple) else [made]
        if not optimizers or not all(hasattr(each, "param_groups") for each in optimizers):
            raise InputError(
                f"{self.factory.name} must return a torch.optim.Optimizer or a list of them, not "
                f"this {type(made).__name__}."
            )
        return Trainer(workload, model, optimizers, recipe, self.micro_batches)


class Trainer:
    def __init__(
        self,
        workload: spec.Workload,
        model: nn.Module,
        optimizers: list[Any],
        recipe: Recipe,
        micro_batches: int,
    ) -> None:
        switching = [each for each in optimizers if pytorch_evaluation.has_modes(each)]
        self.workload = workload
        self.params = list(model.parameters())
        self.optimizers = optimizers
        self.recipe = recipe = recipe.settled(has_own_eval_weights=bool(switching))
        self.micro_batches = micro_batches
        self.closure = _closure_use(optimizers, recipe.closure)
        self.step_hint = workload.step_hint
        self.peak_rates = [[group.get("lr") for group in each.param_groups] for each in optimizers]
        self.loss_scale = loss_scale_for(workload)
        self.eval_weights = None
        if switching or recipe.average_decay is not None:
            self.eval_weights = pytorch_evaluation.EvalWeights(workload, model, switching, recipe)
        if pytorch_evaluation.batch_norm_layers(model):
            wrapped.warn_of_split_batch_norm(micro_batches)

    def step(self, weights: Weights, batch: Any, step: int, rng: spec.RandomState) -> Weights:
        if self.eval_weights:
            self.eval_weights.leave()
        if self.recipe.changes_rate:
            self._set_rates(self.recipe.rate_share(step, self.step_hint))
        if self.closure == "none":
            self._backward(weights, batch, rng, update_batch_norm=True)
            for optimizer in self.optimizers:
                optimizer.step()
        else:
            self._step_with_closure(weights, batch, rng)
        if self.eval_weights:
            self.eval_weights.observe(batch, step)
        return weights

    def for_eval(self, weights: Weights, rng: spec.RandomState) -> Weights:
        self._drop_gradients()
        if self.eval_weights:
            self.eval_weights.enter(weights, rng, self.micro_batches)
        return weights

    def _set_rates(self, share: float) -> None:
        for optimizer, peaks in zip(self.optimizers, self.peak_rates, strict=True):
            for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                if peak is not None:
                    group["lr"] = peak * share

    def _drop_gradients(self) -> None:
        for param in self.params:
            param.grad = None

    def _step_with_closure(self, weights: Weights, batch: Any, rng: spec.RandomState) -> None:
        rewind_dropout = _rewinder(self.params[0].device)
        is_first = True

        @torch.enable_grad()
        def closure() -> torch.Tensor:
            """The same function on every call, with the same value on all ranks."""
            nonlocal is_first
            rewind_dropout()
            loss = self._backward(weights, batch, rng, update_batch_norm=is_first)
            is_first = False
            return _mean_over_ranks(loss.detach())

        if self.closure == "extra":
            closure()
        self.optimizers[0].step(closure)

    def _backward(
        self, weights: Weights, batch: Any, rng: spec.RandomState, update_batch_norm: bool
    ) -> torch.Tensor:
        """Leaves the gradient of the global mean loss. Over ranks, the results average to that."""
        loss = self._scaled_backward(weights, batch, rng, update_batch_norm)
        if self.loss_scale:
            while self.loss_scale.can_shrink and not self._has_finite_gradients():
                self.loss_scale = self.loss_scale.shrunk()
                loss = self._scaled_backward(weights, batch, rng, update_batch_norm=False)
            torch._foreach_div_(self._gradients(), self.loss_scale.factor)
            self.loss_scale = self.loss_scale.after_success()
        if self.recipe.grad_clip is not None:
            nn.utils.clip_grad_norm_(self.params, self.recipe.grad_clip)
        return loss

    def _gradients(self) -> list[torch.Tensor]:
        return [param.grad for param in self.params if param.grad is not None]

    def _has_finite_gradients(self) -> bool:
        """The same on all ranks, since DDP has averaged them."""
        return bool(torch.stack([each.isfinite().all() for each in self._gradients()]).all())

    def _scaled(self, loss: torch.Tensor) -> torch.Tensor:
        return loss * self.loss_scale.factor if self.loss_scale else loss

    def _scaled_backward(
        self, weights: Weights, batch: Any, rng: spec.RandomState, update_batch_norm: bool
    ) -> torch.Tensor:
        self._drop_gradients()
        if self.micro_batches > 1:
            return self._backward_in_parts(weights, batch, rng, update_batch_norm)
        summed, count = self._loss(weights, batch, rng, update_batch_norm)
        # DDP averages gradients, so it takes the mean count, not the total.
        loss = summed / _mean_over_ranks(count)
        self._scaled(loss).backward()
        return loss

    def _backward_in_parts(
        self, weights: Weights, batch: Any, rng: spec.RandomState, update_batch_norm: bool
    ) -> torch.Tensor:
        model, parts = weights[0], pytorch_evaluation.split(batch, self.micro_batches)
        sums, counts = [], []
        for part in parts:
            holds_back = isinstance(model, DistributedDataParallel) and part is not parts[-1]
            with model.no_sync() if holds_back else contextlib.nullcontext():
                summed, count = self._loss(weights, part, rng, update_batch_norm)
                self._scaled(summed).backward()
            sums.append(summed.detach())
            counts.append(count)
        count = _mean_over_ranks(torch.stack(counts).sum())
        torch._foreach_div_(self._gradients(), count)
        return torch.stack(sums).sum() / count

    def _loss(
        self, weights: Weights, batch: Any, rng: spec.RandomState, update_batch_norm: bool
    ) -> tuple[torch.Tensor, torch.Tensor]:
        (model, model_state), mode, recipe = weights, spec.ForwardPassMode.TRAIN, self.recipe
        logits, _ = self.workload.model_fn(
            model, batch, model_state, mode, rng, update_batch_norm, **recipe.dropout
        )
        loss = self.workload.loss_fn(
            batch["targets"], logits, batch.get("weights"), recipe.label_smoothing
        )
        return loss["summed"], loss["n_valid_examples"]


def _mean_over_ranks(value: torch.Tensor) -> torch.Tensor:
    return distributed.reduce(value) if distributed.world_size() > 1 else value


def _rewinder(device: torch.device) -> Callable[[], None]:
    """Puts the generator that dropout draws from back to where it is now."""
    if device.type == "cuda":
        state = torch.cuda.get_rng_state(device)
        return lambda: torch.cuda.set_rng_state(state, device)
    state = torch.get_rng_state()
    return lambda: torch.set_rng_state(state)


def _closure_use(optimizers: list[Any], asked: str) -> str:
    def evident(optimizer: Any) -> str:
        if hasattr(optimizer, "first_step"):  # The convention of SAM's implementations.
            return "extra"
        closure = inspect.signature(optimizer.step).parameters.get("closure")
        return "only" if closure and closure.default is closure.empty else "none"

    uses = [evident(optimizer) if asked == "auto" else asked for optimizer in optimizers]
    if len(uses) > 1 and set(uses) != {"none"}:
        raise InputError("An optimizer that takes a closure must be the only one. Return just it.")
    return uses[0]
