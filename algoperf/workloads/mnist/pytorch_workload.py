"""MNIST's model and loss in PyTorch."""

import collections
from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from algoperf import spec
from algoperf.data import stream
from algoperf.datasets.mnist.preparation import CLASSES, SIDE
from algoperf.workloads import pytorch_base
from algoperf.workloads.classification import Classification


class Perceptron(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        layers = collections.OrderedDict(
            layer1=pytorch_base.lecun_normal_(nn.Linear(SIDE * SIDE, width)),
            layer1_sig=nn.Sigmoid(),
            layer2=pytorch_base.lecun_normal_(nn.Linear(width, CLASSES)),
        )
        self.net = nn.Sequential(layers)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.net(images.flatten(1))


class Workload(Classification, pytorch_base.PytorchWorkload):
    def build_model(self) -> nn.Module:
        return Perceptron(self.definition.model.width)

    def lay_out(self, batch: stream.Batch) -> stream.Batch:
        return {
            "inputs": batch["inputs"].reshape(-1, 1, SIDE, SIDE),
            "targets": batch["targets"].astype(np.int64),
            "weights": np.ones(len(batch["targets"]), bool),
        }

    def model_fn(
        self,
        params: nn.Module,
        augmented_and_preprocessed_input_batch: Mapping[str, torch.Tensor],
        model_state: None,
        mode: spec.ForwardPassMode,
        rng: spec.RandomState,
        update_batch_norm: bool,
        dropout_rate: float = 0.0,
    ) -> tuple[torch.Tensor, None]:
        images = augmented_and_preprocessed_input_batch["inputs"]
        return pytorch_base.forward(params, mode, images), None

    def loss_fn(
        self,
        label_batch: torch.Tensor,
        logits_batch: torch.Tensor,
        mask_batch: torch.Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, torch.Tensor]:
        return pytorch_base.softmax_cross_entropy(
            label_batch, logits_batch, mask_batch, label_smoothing
        )

    def is_output_params(self, param_key: spec.ParameterKey) -> bool:
        return param_key in ("net.layer2.weight", "net.layer2.bias")
