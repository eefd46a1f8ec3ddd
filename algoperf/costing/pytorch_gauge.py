"""A plain pass, and counts of memory, in PyTorch. `jax_gauge` has the same functions."""

import gc
from collections.abc import Callable
from typing import Any

import torch

from algoperf.algorithms.recipe import Recipe
from algoperf.algorithms.wrapped import Weights, training_loss
from algoperf.engines.inspection import pytorch_compilations
from algoperf.engines.pytorch import process
from algoperf.workloads.base import DefinedWorkload

compilations = pytorch_compilations


def plain_pass(workload: DefinedWorkload, recipe: Recipe) -> Callable[[Weights, Any, Any], None]:
    def run(weights: Weights, batch: Any, rng: Any) -> None:
        summed, count, _ = training_loss(workload, recipe, weights, batch, rng, True)
        (summed / count).backward()
        weights[0].zero_grad()

    return run


def parameters(params: torch.nn.Module) -> list[torch.Tensor]:
    return list(params.parameters())


def held_bytes(params: torch.nn.Module) -> int:
    """The bytes of all tensors that this process holds, wherever, but for the gradients."""
    gc.collect()
    tensors = [each for each in gc.get_objects() if issubclass(type(each), torch.Tensor)]
    gradients = [param.grad for param in params.parameters() if param.grad is not None]
    held, left_out = _storages(tensors), _storages(gradients)
    return sum(held[key] for key in held.keys() - left_out)


def gpu_bytes() -> int:
    return torch.cuda.mem_get_info()[1]


def pass_bytes(workload: DefinedWorkload, weights: Weights, batch: Any, rng: Any) -> int:
    """What the forward pass keeps for the way back."""
    saved: list[torch.Tensor] = []

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        saved.append(tensor.detach())
        return saved[-1]

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        training_loss(workload, Recipe(), weights, batch, rng, True)
    return sum(_storages(saved).values())


def weight_bytes(workload: DefinedWorkload, rng: Any) -> int:
    """It allocates nothing, and leaves this process unfit for real work."""
    return sum(param.nbytes for param in parameters(_meta_model(workload, rng)))


def state_bytes(workload: DefinedWorkload, rng: Any, start: Callable[[Weights], Any]) -> int:
    """As `weight_bytes`, for the state of a wrapped optimizer after a step."""
    model = _meta_model(workload, rng)
    before, trainer = held_bytes(model), start((model, None))
    for param in model.parameters():
        param.grad = torch.empty_like(param)
    for optimizer in trainer.optimizers:
        optimizer.step()
    return held_bytes(model) - before


def _meta_model(workload: DefinedWorkload, rng: Any) -> torch.nn.Module:
    process.choose(torch.device("meta"), is_data_parallel=False)
    with torch.device("meta"):
        return workload.init_model_fn(rng)[0]


def _storages(tensors: list[torch.Tensor]) -> dict[int, int]:
    """The size of each storage. Views share theirs."""
    parts = [
        part
        for tensor in tensors
        for part in ((tensor._indices(), tensor._values()) if tensor.is_sparse else (tensor,))
        if part.layout == torch.strided and type(part) in (torch.Tensor, torch.nn.Parameter)
    ]
    storages = (part.untyped_storage() for part in parts if torch._C._has_storage(part))
    return {storage._cdata: storage.nbytes() for storage in storages}
