"""The full function API, shown on AdamW in JAX. `algoperf new submission` copies it.

Write this much only if `jax_submission` does not fit: to choose the data, say, or to react to
evals. Whatever must survive a resume belongs in the optimizer state, not in a global or a closure.
"""

import functools
from collections.abc import Iterator

import jax
import optax

from algoperf import jax_sharding_utils, spec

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


def train_step(
    workload: spec.Workload,
    hyperparameters: spec.Hyperparameters,
    optimizer: optax.GradientTransformation,
    state: optax.OptState,
    params: spec.ParameterContainer,
    model_state: spec.ModelAuxiliaryState,
    batch: dict[str, spec.Tensor],
    rng: spec.RandomState,
) -> tuple[spec.UpdateReturn, jax.Array]:
    """It sees the global batch: the compiler adds the sums over devices."""

    def mean_loss(params: spec.ParameterContainer) -> tuple[jax.Array, spec.ModelAuxiliaryState]:
        logits, new_model_state = workload.model_fn(
            params,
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
        return loss["summed"] / loss["n_valid_examples"], new_model_state

    (loss, model_state), gradients = jax.value_and_grad(mean_loss, has_aux=True)(params)
    updates, state = optimizer.update(gradients, state, params)
    return (state, optax.apply_updates(params, updates), model_state), loss


def init_optimizer_state(
    workload: spec.Workload,
    model_params: spec.ParameterContainer,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    rng: spec.RandomState,
) -> spec.OptimizerState:
    """Off the clock. `hyperparameters` is a point of the search space; None under self-tuning."""
    # `step_hint` is about how many steps the baseline takes within the budget.
    warmup_steps = int(hyperparameters.warmup_factor * workload.step_hint)
    rate = optax.warmup_cosine_decay_schedule(
        0.0, hyperparameters.learning_rate, warmup_steps, max(workload.step_hint, warmup_steps + 1)
    )
    beta1, beta2 = 1 - hyperparameters.one_minus_beta1, hyperparameters.beta2
    optimizer = optax.adamw(rate, beta1, beta2, weight_decay=hyperparameters.weight_decay)
    # Made here, once: a function that is jitted anew in each step compiles in each step.
    step = jax.jit(
        functools.partial(train_step, workload, hyperparameters, optimizer),
        donate_argnums=(0, 1, 2),
        out_shardings=jax_sharding_utils.get_replicate_sharding(),
    )
    # Placed as the step will return it, or the second step would compile again.
    return jax_sharding_utils.replicate(optimizer.init(model_params)), step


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
    """On the clock. The queue is endless, and its batches are sharded on axis 0."""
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
    state, step = optimizer_state
    (state, params, model_state), loss = step(
        state, current_param_container, model_state, batch, rng
    )

    # Only the main rank has a logger. Reading a value waits for the device, so do it seldom.
    if global_step % 500 == 0 and workload.metrics_logger:
        workload.metrics_logger.append_scalar_metrics({"loss": loss}, global_step)
    return (state, step), params, model_state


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
