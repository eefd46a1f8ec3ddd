"""MNIST's model and loss in JAX."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from algoperf import spec
from algoperf.data import stream
from algoperf.datasets.mnist.raw_files import CLASSES, SIDE
from algoperf.workloads import jax_base
from algoperf.workloads.classification import Classification


class Perceptron(nn.Module):
    width: int

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        hidden = nn.sigmoid(nn.Dense(self.width)(images.reshape(len(images), -1)))
        return nn.Dense(CLASSES)(hidden)


class Workload(Classification, jax_base.JaxWorkload):
    loss_fn = staticmethod(jax_base.softmax_cross_entropy)

    @property
    def _model(self) -> Perceptron:
        return Perceptron(self.definition.model.width)

    def init_variables(self, rng: jax.Array) -> spec.ModelInitState:
        return self._model.init(rng, jnp.zeros((1, SIDE, SIDE, 1)))["params"], None

    def lay_out(self, batch: stream.Batch) -> stream.Batch:
        return {
            "inputs": batch["inputs"].reshape(-1, SIDE, SIDE, 1),
            "targets": batch["targets"].astype(np.int32),
        }

    def model_fn(
        self,
        params: spec.ParameterContainer,
        augmented_and_preprocessed_input_batch: Mapping[str, jax.Array],
        model_state: None,
        mode: spec.ForwardPassMode,
        rng: spec.RandomState,
        update_batch_norm: bool,
        dropout_rate: float = 0.0,
    ) -> tuple[spec.Tensor, None]:
        images = augmented_and_preprocessed_input_batch["inputs"]
        return self._model.apply({"params": params}, images), None

    def is_output_params(self, param_key: spec.ParameterKey) -> bool:
        return param_key == "Dense_1"
