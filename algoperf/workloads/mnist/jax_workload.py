"""MNIST's model and loss in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from algoperf.data import stream
from algoperf.datasets.mnist.raw_files import CLASSES, SIDE
from algoperf.workloads import jax_base
from algoperf.workloads.classification import Classification


class Perceptron(nn.Module):
    width: int

    @nn.compact
    def __call__(self, images: jax.Array, dropout_rate: float = 0.0) -> jax.Array:
        """The model has no dropout."""
        hidden = nn.sigmoid(nn.Dense(self.width)(images.reshape(len(images), -1)))
        return nn.Dense(CLASSES)(hidden)


class Workload(Classification, jax_base.JaxWorkload):
    output_layer = "Dense_1"
    has_dropout = False
    loss_fn = staticmethod(jax_base.softmax_cross_entropy)

    def build_model(self) -> nn.Module:
        return Perceptron(self.architecture.width)

    def blank_inputs(self) -> jax.Array:
        return jnp.zeros((1, SIDE, SIDE, 1))

    def lay_out(self, batch: stream.Batch) -> stream.Batch:
        return {
            "inputs": batch["inputs"].reshape(-1, SIDE, SIDE, 1),
            "targets": batch["targets"].astype(np.int32),
        }
