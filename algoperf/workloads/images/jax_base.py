"""The batches, the forward pass and the loss of the image classifiers, in JAX."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array

from algoperf import spec
from algoperf.data import stream
from algoperf.workloads import jax_base
from algoperf.workloads.images.base import ImageClassification


class JaxImages(ImageClassification, jax_base.JaxWorkload):
    has_batch_norm = False
    loss_fn = staticmethod(jax_base.softmax_cross_entropy)

    def blank_inputs(self) -> Array:
        return jnp.zeros((1, self.crop_size, self.crop_size, 3))

    def lay_out(self, batch: stream.Batch) -> stream.Batch:
        targets = batch["targets"]
        return batch | {"targets": targets.astype(np.int32) if targets.ndim == 1 else targets}

    def model_fn(  # type: ignore[override]
        self,
        params: spec.ParameterContainer,
        augmented_and_preprocessed_input_batch: Mapping[str, Array],
        model_state: spec.ModelAuxiliaryState,
        mode: spec.ForwardPassMode,
        rng: spec.RandomState,
        update_batch_norm: bool,
        use_running_average_bn: bool | None = None,
        dropout_rate: float | Array = 0.0,
    ) -> tuple[Array, spec.ModelAuxiliaryState]:
        """As in the benchmark, `mode` has no say in which statistics normalise the batch."""
        if isinstance(use_running_average_bn, float):  # Other workloads take the rate there.
            raise TypeError("use_running_average_bn takes a bool. Pass dropout_rate by name.")
        batch = augmented_and_preprocessed_input_batch
        if not self.has_batch_norm:
            return super().model_fn(params, batch, None, mode, rng, False, dropout_rate)
        if use_running_average_bn is None:
            use_running_average_bn = not update_batch_norm
        logits, updated = self.build_model().apply(
            {"params": params, **model_state},
            batch["inputs"],
            use_running_average_bn,
            mutable=["batch_stats"],
        )
        return logits, updated if update_batch_norm else model_state
