"""The training step around any `torch.optim.Optimizer`."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from algoperf import distributed, spec
from algoperf.algorithms import pytorch_building, pytorch_evaluation, pytorch_rates, wrapped
from algoperf.algorithms.delivery import Delivery
from algoperf.algorithms.loss_scale import loss_scale_for
from algoperf.algorithms.pytorch_building import Built, Views
from algoperf.algorithms.pytorch_rates import groups_of
from algoperf.algorithms.recipe import Recipe
from algoperf.algorithms.wrapped import Weights
from algoperf.checkpoint.tags import stored_as
from algoperf.errors import InputError


@stored_as("pytorch trainer")
class Trainer:
    # Checkpoints of the first release lack these attributes, and were trained with these values.
    reaches_zero = True
    other_rates: pytorch_rates.OtherRates | None = None
    share: float | None = None
    create_graph = False
    views: Views = ()

    def __init__(
        self,
        workload: spec.Workload,
        model: nn.Module,
        built: Built,
        switching: list[Any],
        recipe: Recipe,
        micro_batches: int,
    ) -> None:
        """The `switching` optimizers have eval weights of their own."""
        self.optimizers, self.closure, self.create_graph, self.views = built
        self.workload = workload
        self.params = list(model.parameters())
        self.recipe = recipe
        self.micro_batches = micro_batches
        self.loss_scale = loss_scale_for(workload)
        self.eval_weights = None
        if switching or recipe.average_decay is not None:
            self.eval_weights = pytorch_evaluation.EvalWeights(workload, model, switching, recipe)
        if pytorch_evaluation.batch_norm_layers(model):
            wrapped.warn_of_split_batch_norm(micro_batches)

    def schedule(self, steps: int, reaches_zero: bool, delivery: Delivery) -> None:
        self.step_hint, self.reaches_zero = steps, reaches_zero
        self.peak_rates = [
            [_peak_of(group, index in delivery.left_alone) for group in groups_of(optimizer)]
            for index, optimizer in enumerate(self.optimizers)
        ]
        if delivery.places:
            self.other_rates = pytorch_rates.OtherRates(self.optimizers, delivery.places)

    def step(self, weights: Weights, batch: Any, step: int, rng: spec.RandomState) -> Weights:
        if self.eval_weights:
            self.eval_weights.leave()
        if self.recipe.changes_rate:
            self._set_rates(step)
        if self.create_graph:
            with pytorch_building.twice_differentiable():
                self._step_with_closure(weights, batch, rng)
            self._drop_gradients()
        elif self.closure == "none":
            self._backward(weights, batch, rng, update_batch_norm=True)
            with self._drawing_alike(rng):
                for optimizer in self.optimizers:
                    optimizer.step()
        else:
            self._step_with_closure(weights, batch, rng)
        pytorch_building.share_weights(self.views)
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
        pytorch_building.share_gradients(self.views)

    def _drawing_alike(self, rng: spec.RandomState) -> contextlib.AbstractContextManager[None]:
        """Each rank has its own dropout, but an optimizer's draws must not part their weights."""
        if distributed.world_size() == 1:
            return contextlib.nullcontext()
        return _seeded(self.params[0].device, int(rng[0]))

    def _step_with_closure(self, weights: Weights, batch: Any, rng: spec.RandomState) -> None:
        device, is_first = self.params[0].device, True
        before_dropout = after_dropout = _rewinder(device)

        @torch.enable_grad()
        def closure() -> torch.Tensor:
            """Uses the same dropout on every call, and returns the same loss on all ranks."""
            nonlocal is_first, after_dropout
            to_optimizers_draws = _rewinder(device) if distributed.world_size() > 1 else None
            before_dropout()
            pytorch_building.share_weights(self.views)
            loss = self._backward(weights, batch, rng, update_batch_norm=is_first)
            is_first = False
            if to_optimizers_draws:
                after_dropout = _rewinder(device)
                to_optimizers_draws()
            return _mean_over_ranks(loss.detach())

        with self._drawing_alike(rng):
            pytorch_building.take_step(self.optimizers, self.closure, closure)
        if distributed.world_size() > 1:
            after_dropout()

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
            self._clip(self.recipe.grad_clip)
        pytorch_building.share_gradients(self.views)
        return loss

    @torch.no_grad()
    def _clip(self, bound: float) -> None:
        """Clips as `clip_grad_norm_` does, but also accepts sparse gradients."""
        gradients = self._gradients()
        factor = bound / (nn.utils.get_total_norm(gradients) + 1e-6)
        torch._foreach_mul_(gradients, factor.clamp(max=1.0))

    def _gradients(self) -> list[torch.Tensor]:
        """A sparse gradient is represented by its values."""
        return [_dense_gradient(param) for param in self.params if param.grad is not None]

    def _has_finite_gradients(self) -> bool:
        """All ranks get the same answer, since DDP has averaged the gradients."""
        return bool(torch.stack([grad.isfinite().all() for grad in self._gradients()]).all())

    def _scaled(self, loss: torch.Tensor) -> torch.Tensor:
        return loss * self.loss_scale.factor if self.loss_scale else loss

    def _scaled_backward(
        self, weights: Weights, batch: Any, rng: spec.RandomState, update_batch_norm: bool
    ) -> torch.Tensor:
        self._drop_gradients()
        loss_of = functools.partial(wrapped.training_loss, self.workload, self.recipe, weights)
        if self.micro_batches == 1:
            summed, count, _ = loss_of(batch, rng, update_batch_norm)
            # DDP averages gradients, so it takes the mean count, not the total.
            loss = summed / _mean_over_ranks(count)
            self._scaled(loss).backward(create_graph=self.create_graph)
            return loss
        model, parts = weights[0], pytorch_evaluation.split(batch, self.micro_batches)
        sums, counts = [], []
        for part in parts:
            holds_back = isinstance(model, DistributedDataParallel) and part is not parts[-1]
            with model.no_sync() if holds_back else contextlib.nullcontext():
                summed, count, _ = loss_of(part, rng, update_batch_norm)
                self._scaled(summed).backward(create_graph=self.create_graph)
            sums.append(summed.detach())
            counts.append(count)
        count = _mean_over_ranks(torch.stack(counts).sum())
        torch._foreach_div_(self._gradients(), count)
        return torch.stack(sums).sum() / count


def _dense_gradient(param: Any) -> torch.Tensor:
    if not param.grad.is_sparse:
        return param.grad
    param.grad = param.grad.coalesce()
    return param.grad._values()


def _peak_of(group: Mapping[str, Any], is_left_alone: bool) -> float | None:
    return None if is_left_alone or group.get("lr") is None else float(group["lr"])


def _has_changed(rate: Any, written: float) -> bool:
    """Reading a tensor would make the host wait for the device."""
    return type(rate) is float and not math.isclose(rate, written, rel_tol=1e-6)


def _mean_over_ranks(value: torch.Tensor) -> torch.Tensor:
    return distributed.reduce(value) if distributed.world_size() > 1 else value


@contextlib.contextmanager
def _seeded(device: torch.device, seed: int) -> Iterator[None]:
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(seed)
        yield


def _rewinder(device: torch.device) -> Callable[[], None]:
    """Returns a function that resets dropout's random generator to its present state."""
    if device.type == "cuda":
        state = torch.cuda.get_rng_state(device)
        return lambda: torch.cuda.set_rng_state(state, device)
    state = torch.get_rng_state()
    return lambda: torch.set_rng_state(state)
