"""NAdamW with linear warm-up and cosine decay, in PyTorch: the benchmark's baseline.

At step t, from 1, with gradient g:

    m = b1 m + (1 - b1) g
    v = b2 v + (1 - b2) g^2
    direction = (b1 m + (1 - b1) g) / (1 - b1^t) / (sqrt(v / (1 - b2^t)) + 1e-8)
    weights -= rate (direction + weight_decay weights)

This is not `torch.optim.NAdam`, which also puts b1 on a schedule.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from algoperf import spec

EPSILON = 1e-8
BATCH_SIZES = {
    "criteo1tb": 262_144,
    "fastmri": 32,
    "finewebedu_lm": 64,
    "imagenet_resnet": 1024,
    "imagenet_resnet_gelu": 512,
    "imagenet_resnet_silu": 512,
    "imagenet_vit": 1024,
    "librispeech_conformer": 256,
    "librispeech_deepspeech": 256,
    "mnist": 16,
    "ogbg": 512,
    "wmt": 128,
}


class Settings(NamedTuple):
    """The defaults serve self-tuning, and whatever a search space leaves out."""

    learning_rate: float = 0.0017486387539278373
    one_minus_beta1: float = 0.06733926164
    beta2: float = 0.9955159689799007
    weight_decay: float = 0.08121616522670176
    warmup_factor: float = 0.02
    label_smoothing: float = 0.0
    dropout_rate: float = 0.1
    grad_clip: float | None = None


def get_batch_size(workload_name: str) -> int:
    if workload_name not in BATCH_SIZES:
        raise ValueError(f"No batch size for {workload_name}")
    return BATCH_SIZES[workload_name]


class NAdamW(torch.optim.Optimizer):
    def __init__(self, params: Iterable[torch.Tensor], settings: Settings) -> None:
        defaults = {
            "lr": settings.learning_rate,
            "betas": (1 - settings.one_minus_beta1, settings.beta2),
            "weight_decay": settings.weight_decay,
            "step": 0,
        }
        super().__init__(params, defaults)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            params = [param for param in group["params"] if param.grad is not None]
            for param in params:
                if param not in self.state:
                    self.state[param] = {"m": torch.zeros_like(param), "v": torch.zeros_like(param)}
            g = [param.grad for param in params]
            m = [self.state[param]["m"] for param in params]
            v = [self.state[param]["v"] for param in params]
            group["step"] += 1
            t, rate, (b1, b2) = group["step"], group["lr"], group["betas"]

            # Each _foreach call acts on all the tensors at once.
            torch._foreach_lerp_(m, g, 1 - b1)
            torch._foreach_mul_(v, b2)
            torch._foreach_addcmul_(v, g, g, 1 - b2)
            look_ahead = torch._foreach_lerp(m, g, 1 - b1)
            scale = torch._foreach_div(v, 1 - b2**t)
            torch._foreach_sqrt_(scale)
            torch._foreach_add_(scale, EPSILON)
            torch._foreach_mul_(params, 1 - rate * group["weight_decay"])
            torch._foreach_addcdiv_(params, look_ahead, scale, -rate / (1 - b1**t))


def warmup_cosine(step: int, warmup_steps: int, total_steps: int) -> float:
    """The share of the peak rate, at a step counted from 0."""
    if step < warmup_steps:
        return step / warmup_steps
    progress = min(1, (step - warmup_steps) / max(1, total_steps - warmup_steps))
    return (1 + math.cos(math.pi * progress)) / 2


def init_optimizer_state(
    workload: spec.Workload,
    model_params: spec.ParameterContainer,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    rng: spec.RandomState,
) -> spec.OptimizerState:
    settings = Settings(**hyperparameters._asdict()) if hyperparameters else Settings()
    return {"optimizer": NAdamW(model_params.parameters(), settings), "settings": settings}


def data_selection(
    workload: spec.Workload,
    input_queue: Iterator[dict[str, spec.Tensor]],
    optimizer_state: spec.OptimizerState,
    current_param_container: spec.ParameterContainer,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    global_step: int,
    rng: spec.RandomState,
) -> dict[str, spec.Tensor]:
    return next(input_queue)


def update_params(
    workload: spec.Workload,
    current_param_container: spec.ParameterContainer,
    current_params_types: spec.ParameterTypeTree,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    batch: dict[str, spec.Tensor],
    loss_type: spec.LossType,
    optimizer_state: spec.OptimizerState,
    eval_results: list[tuple[int, dict[str, float]]],
    global_step: int,
    rng: spec.RandomState,
) -> spec.UpdateReturn:
    model = current_param_container
    optimizer, settings = optimizer_state["optimizer"], optimizer_state["settings"]
    optimizer.zero_grad()
    logits, model_state = workload.model_fn(
        model,
        batch,
        model_state,
        spec.ForwardPassMode.TRAIN,
        rng,
        True,
        dropout_rate=settings.dropout_rate,
    )
    loss = workload.loss_fn(
        batch["targets"], logits, batch.get("weights"), settings.label_smoothing
    )
    count = loss["n_valid_examples"]
    if dist.is_initialized():
        # DDP averages gradients, so the mean count gives the gradient of the global mean loss.
        dist.all_reduce(count)
        count = count / dist.get_world_size()
    (loss["summed"] / count).backward()
    if settings.grad_clip is not None:
        torch.nn.utils.clip_grad_norm_(model.parameters(), settings.grad_clip)
    warmup_steps = int(settings.warmup_factor * workload.step_hint)
    share = warmup_cosine(global_step, warmup_steps, workload.step_hint)
    optimizer.param_groups[0]["lr"] = settings.learning_rate * share
    optimizer.step()
    return optimizer_state, model, model_state
