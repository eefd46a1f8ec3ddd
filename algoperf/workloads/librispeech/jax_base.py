"""The forward pass and the loss of both speech workloads, in JAX."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import optax
from jax import Array

from algoperf import spec
from algoperf.workloads import jax_base
from algoperf.workloads.librispeech import base, features, metrics
from algoperf.workloads.librispeech.jax_layers import Pass


class JaxSpeech(base.Speech, jax_base.JaxWorkload):
    output_layer = "Dense_0"

    def init_variables(self, rng: Array) -> spec.ModelInitState:
        config = self.definition.model
        one_frame = (
            (1, features.FRAME_SPAN) if config.log_mel else (1, 1, base.feature_bins(config))
        )
        inputs = jnp.zeros(one_frame), jnp.zeros(one_frame[:2])
        variables = dict(self.build_model().init(rng, *inputs, Pass(False, True, 0.0)))
        return variables.pop("params"), variables

    def model_fn(
        self,
        params: spec.ParameterContainer,
        augmented_and_preprocessed_input_batch: Mapping[str, Sequence[Array]],
        model_state: spec.ModelAuxiliaryState,
        mode: spec.ForwardPassMode,
        rng: spec.RandomState,
        update_batch_norm: bool,
        dropout_rate: float | Array = base.DROPOUT_RATE,
        *,
        use_running_average_bn: bool | None = None,
    ) -> tuple[tuple[Array, Array], spec.ModelAuxiliaryState]:
        """`use_running_average_bn` chooses the statistics to normalise with, whatever the mode."""
        if dropout_rate is None or isinstance(dropout_rate, bool):
            raise TypeError("dropout_rate must be a number. Pass use_running_average_bn by name.")
        training = mode == spec.ForwardPassMode.TRAIN
        use_running = not training if use_running_average_bn is None else use_running_average_bn
        outputs, updated = self.build_model().apply(
            {"params": params, **(model_state or {})},
            *augmented_and_preprocessed_input_batch["inputs"],
            Pass(training, use_running, dropout_rate if training else 0.0),
            rngs={"dropout": rng} if training and rng is not None else None,
            mutable=["batch_stats"] if training and update_batch_norm else [],
        )
        return outputs, updated or model_state

    def loss_fn(
        self,
        label_batch: Sequence[Array],
        logits_batch: Sequence[Array],
        mask_batch: Array | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, Array]:
        """CTC. It counts target tokens as its examples, and ignores label smoothing."""
        (targets, target_paddings), (logits, paddings) = label_batch, logits_batch
        # optax picks out log-probabilities with a matrix product, which TF32 would round.
        with jax.default_matmul_precision("float32"):
            losses = optax.ctc_loss(
                logits, paddings, targets.astype(jnp.int32), target_paddings, blank_id=metrics.BLANK
            )
        tokens = (1 - target_paddings).sum(axis=1)
        if mask_batch is not None:
            losses, tokens = losses * mask_batch, jnp.where(mask_batch != 0, tokens, 0)
        count = jnp.maximum(tokens.sum(), 1)
        return {"summed": losses.sum(), "n_valid_examples": count, "per_example": losses}
