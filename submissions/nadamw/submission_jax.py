"""NAdamW with linear warm-up and cosine decay, in JAX: the benchmark's baseline.

At step t, from 1, with gradient g:

    m = b1 m + (1 - b1) g
    v = b2 v + (1 - b2) g^2
    direction = (b1 m + (1 - b1) g) / (1 - b1^t) / (sqrt(v / (1 - b2^t)) + 1e-8)
    weights -= rate (direction + weight_decay weights)

This is not `optax.nadamw`, whose bias correction differs.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from algoperf import jax_sharding_utils, spec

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


def scale_by_nadam(b1: float, b2: float) -> optax.GradientTransformation:
    def update(g: Any, state: Any, params: Any = None) -> tuple[Any, optax.ScaleByAdamState]:
        t = state.count + 1
        m = optax.tree.update_moment(g, state.mu, b1, 1)
        v = optax.tree.update_moment(g, state.nu, b2, 2)
        direction = jax.tree.map(
            lambda look_ahead, v: look_ahead / (jnp.sqrt(v) + EPSILON),
            optax.tree.bias_correction(optax.tree.update_moment(g, m, b1, 1), b1, t),
            optax.tree.bias_correction(v, b2, t),
        )
        return direction, optax.ScaleByAdamState(t, m, v)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)


def nadamw(settings: Settings, total_steps: int) -> optax.GradientTransformation:
    warmup_steps = int(settings.warmup_factor * total_steps)
    rate = optax.warmup_cosine_decay_schedule(
        0.0, settings.learning_rate, warmup_steps, max(total_steps, warmup_steps + 1)
    )
    clip = settings.grad_clip
    return optax.chain(
        optax.identity() if clip is None else optax.clip_by_global_norm(clip),
        scale_by_nadam(1 - settings.one_minus_beta1, settings.beta2),
        optax.add_decayed_weights(settings.weight_decay),
        optax.scale_by_learning_rate(rate),
    )


def train_step(
    workload: spec.Workload,
    settings: Settings,
    optimizer: optax.GradientTransformation,
    state: optax.OptState,
    params: spec.ParameterContainer,
    model_state: spec.ModelAuxiliaryState,
    batch: dict[str, spec.Tensor],
    rng: spec.RandomState,
) -> spec.UpdateReturn:
    def mean_loss(params: spec.ParameterContainer) -> tuple[jax.Array, spec.ModelAuxiliaryState]:
        mode = spec.ForwardPassMode.TRAIN
        logits, new_model_state = workload.model_fn(
            params, batch, model_state, mode, rng, True, dropout_rate=settings.dropout_rate
        )
        loss = workload.loss_fn(
            batch["targets"], logits, batch.get("weights"), settings.label_smoothing
        )
        return loss["summed"] / loss["n_valid_examples"], new_model_state

    gradients, model_state = jax.grad(mean_loss, has_aux=True)(params)
    updates, state = optimizer.update(gradients, state, params)
    return state, optax.apply_updates(params, updates), model_state


def init_optimizer_state(
    workload: spec.Workload,
    model_params: spec.ParameterContainer,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    rng: spec.RandomState,
) -> spec.OptimizerState:
    settings = Settings(**hyperparameters._asdict()) if hyperparameters else Settings()
    optimizer = nadamw(settings, workload.step_hint)
    step = jax.jit(
        functools.partial(train_step, workload, settings, optimizer),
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
    state, step = optimizer_state
    state, params, model_state = step(state, current_param_container, model_state, batch, rng)
    return (state, step), params, model_state
