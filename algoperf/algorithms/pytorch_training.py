"""The training step around any `torch.optim.Optimizer`."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from algoperf import distributed, spec
from algoperf.algorithms import (
    parameters,
    pytorch_evaluation,
    pytorch_probe,
    pytorch_rates,
    wrapped,
)
from algoperf.algorithms.delivery import Delivery
from algoperf.algorithms.factories import Factory
from algoperf.algorithms.loss_scale import loss_scale_for
from algoperf.algorithms.pytorch_rates import groups_of
from algoperf.algorithms.recipe import Recipe
from algoperf.algorithms.wrapped import Weights
from algoperf.errors import InputError


class PytorchSubmission(wrapped.WrappedSubmission):
    framework = "pytorch"

    def __init__(self, make: Callable[..., Any], *others: Any) -> None:
        super().__init__(Factory(make, positional=1), *others)

    def probe(self, workload: spec.Workload, point: Mapping[str, Any]) -> Delivery:
        (recipe, arguments), name = self.configure(point), self.factory.rate_argument
        rate = float(arguments[name]) if name and arguments[name] is not None else None
        model, _ = workload.init_model_fn(np.zeros(2, np.uint32))
        info = parameters.of_pytorch(workload, distributed.unwrap(model))

        def make(stand_ins: list[nn.Parameter], factor: float) -> list[Any]:
            changed = {name: arguments[name] * factor} if name and factor != 1 else {}
            their_info = dict(zip(stand_ins, info.values(), strict=True))
            return self._optimizers(workload, their_info, arguments | changed)

        closure = functools.partial(_closure_use, asked=recipe.closure)
        with torch.compiler.set_stance("force_eager"):  # Compiling is the trial's own cost.
            return pytorch_probe.Probe(list(info), make, closure).delivery(rate)

    def _trainer(
        self, workload: spec.Workload, weights: Weights, recipe: Recipe, arguments: dict[str, Any]
    ) -> "Trainer":
        model = distributed.unwrap(weights[0])
        optimizers = self._optimizers(workload, parameters.of_pytorch(workload, model), arguments)
        recipe = self._settled(recipe, any(map(pytorch_evaluation.has_modes, optimizers)))
        trainer = Trainer(workload, model, optimizers, recipe, self.micro_batches)
        trainer.schedule(self._schedule_steps(workload), self._reaches_zero, self.delivery)
        return trainer

    def _optimizers(
        self, workload: spec.Workload, info: dict[Any, Any], arguments: dict[str, Any]
    ) -> list[Any]:
        supplies = {"workload": workload, "param_info": info}
        made = self.factory(list(info), supplies=supplies, **arguments)
        optimizers = list(made) if isinstance(made, list | tuple) else [made]
        if not optimizers or not all(hasattr(each, "step") for each in optimizers):
            raise InputError(
                f"{self.factory.name} must return a torch.optim.Optimizer or a list of them, not "
                f"this {type(made).__name__}."
            )
        return optimizers


class Trainer:
    # These are what a checkpoint that lacks them was trained with.
    reaches_zero = True
    other_rates: pytorch_rates.OtherRates | None = None
    share: float | None = None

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
        self.recipe = recipe
        self.micro_batches = micro_batches
        self.closure = _closure_use(optimizers, recipe.closure)
        self.loss_scale = loss_scale_for(workload)
        self.eval_weights = None
        if switching or recipe.average_decay is not None:
            self.eval_weights = pytorch_evaluation.EvalWeights(workload, model, switching, recipe)
        if pytorch_evaluation.batch_norm_layers(model):
            wrapped.warn_of_split_batch_norm(micro_batches)

    def schedule(self, steps: int, reaches_zero: bool, delivery: Delivery) -> None:
        self.step_hint, self.reaches_zero = steps, reaches_zero
        self.peak_rates = [
            [None if index in delivery.left_alone else _rate_of(x) for x in groups_of(optimizer)]
            for index, optimizer in enumerate(self.optimizers)
        ]
        if delivery.places:
            self.other_rates = pytorch_rates.OtherRates(self.optimizers, delivery.places)

    def step(self, weights: Weights, batch: Any, step: int, rng: spec.RandomState) -> Weights:
        if self.eval_weights:
            self.eval_weights.leave()
        if self.recipe.changes_rate:
            self._set_rates(step)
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

    def _set_rates(self, step: int) -> None:
        share = self.recipe.rate_share(step, self.step_hint, reaches_zero=self.reaches_zero)
        for optimizer, peaks in zip(self.optimizers, self.peak_rates, strict=True):
            for group, peak in zip(groups_of(optimizer), peaks, strict=True):
                if peak is None:
                    continue
                if self.share is not None and _has_changed(group["lr"], peak * self.share):
                    raise InputError(
                        f"{type(optimizer).__name__} changed its own rate in step {step}, which "
                        "the schedule would undo. Give it schedule=constant,warmup_factor=0."
                    )
                pytorch_rates.write(group, "lr", float(peak) * share)
        if self.other_rates:
            self.other_rates.scale(share)
        self.share = share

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


def _rate_of(group: Mapping[str, Any]) -> float | None:
    return None if group.get("lr") is None else float(group["lr"])


def _has_changed(rate: Any, written: float) -> bool:
    """Reading a tensor would make the host wait for the device."""
    return type(rate) is float and not math.isclose(rate, written, rel_tol=1e-6)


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
