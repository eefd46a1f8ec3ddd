"""MNIST's model and loss in PyTorch."""

import collections

import numpy as np
import torch
from torch import nn

from algoperf.data import stream
from algoperf.datasets.mnist.raw_files import CLASSES, SIDE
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

    def forward(self, images: torch.Tensor, dropout_rate: float = 0.0) -> torch.Tensor:
        """The model has no dropout."""
        return self.net(images.flatten(1))


class Workload(Classification, pytorch_base.PytorchWorkload):
    output_layer = "net.layer2"
    loss_fn = staticmethod(pytorch_base.softmax_cross_entropy)

    def build_model(self) -> nn.Module:
        return Perceptron(self.architecture.width)

    def lay_out(self, batch: stream.Batch) -> stream.Batch:
        return {
            "inputs": batch["inputs"].reshape(-1, 1, SIDE, SIDE),
            "targets": batch["targets"].astype(np.int64),
            "weights": np.ones(len(batch["targets"]), bool),
        }
