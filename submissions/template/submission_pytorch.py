"""The full function API, shown on AdamW in PyTorch. `algoperf new submission` copies it.

Write this much only if `pytorch_submission` does not fit: to choose the data, say, or to react to
evals. Whatever must survive a resume belongs in the optimizer state, not in a global or a closure.
"""

import math
from collections.abc import Iterator

import torch
import torch.distributed as dist

from algoperf import spec

BATCH_SIZES = {
    "cifar": 128,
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


def get_batch_size(workload_name: str) -> int:
    """Over all devices. After a ValueError, a variant is asked for by its base name.

    An optional `get_eval_batch_size` has the same form.
    """
    if workload_name not in BATCH_SIZES:
        raise ValueError(f"No batch size for {workload_name}")
    return BATCH_SIZES[workload_name]


def init_optimizer_state(
    workload: spec.Workload,
    model_params: spec.ParameterContainer,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    rng: spec.RandomState,
) -> spec.OptimizerState:
    """Off the clock. `hyperparameters` is a point of the search space; None under self-tuning."""
    betas = 1 - hyperparameters.one_minus_beta1, hyperparameters.beta2
    decay = hyperparameters.weight_decay
    return torch.optim.AdamW(model_params.parameters(), betas=betas, weight_decay=decay)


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
    """On the clock. The queue is endless, and gives this process's share of each batch."""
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
    """On the clock. Raise `spec.TrainingCompleteError` to end the trial.

    `eval_results` has every eval so far. Add the argument `train_state` to read the clock.
    """
    model, optimizer = current_param_container, optimizer_state
    optimizer.zero_grad()
    logits, model_state = workload.model_fn(
        model,
        batch,
        model_state,
        spec.ForwardPassMode.TRAIN,
        rng,
        update_batch_norm=True,
        dropout_rate=hyperparameters.dropout_rate,
    )
    loss = workload.loss_fn(
        batch["targets"], logits, batch.get("weights"), hyperparameters.label_smoothing
    )
    count = loss["n_valid_examples"]
    if dist.is_initialized():
        # DDP averages gradients, so the mean count gives the gradient of the global mean loss.
        dist.all_reduce(count)
        count = count / dist.get_world_size()
    (loss["summed"] / count).backward()

    # `step_hint` is about how many steps the baseline takes within the budget.
    warmup_steps = int(hyperparameters.warmup_factor * workload.step_hint)
    if global_step < warmup_steps:
        share = global_step / warmup_steps
    else:
        progress = (global_step - warmup_steps) / max(1, workload.step_hint - warmup_steps)
        share = (1 + math.cos(math.pi * min(1, progress))) / 2
    optimizer.param_groups[0]["lr"] = hyperparameters.learning_rate * share
    optimizer.step()

    # Only the main rank has a logger. Reading a value waits for the device, so do it seldom.
    if global_step % 500 == 0 and workload.metrics_logger:
        workload.metrics_logger.append_scalar_metrics({"loss": loss["summed"] / count}, global_step)
    return optimizer, model, model_state


def prepare_for_eval(
    workload: spec.Workload,
    current_param_container: spec.ParameterContainer,
    current_params_types: spec.ParameterTypeTree,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    loss_type: spec.LossType,
    optimizer_state: spec.OptimizerState,
    eval_results: list[tuple[int, dict[str, float]]],
    global_step: int,
    rng: spec.RandomState,
) -> spec.UpdateReturn:
    """Optional, and on the clock. What it returns is evaluated, and goes on to the next step."""
    return optimizer_state, current_param_container, model_state
