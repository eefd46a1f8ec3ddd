"""The DeepSpeech workload in PyTorch."""

from torch import nn

from algoperf.workloads.librispeech.pytorch_base import PytorchSpeech
from algoperf.workloads.librispeech_deepspeech.librispeech_pytorch import models


class Workload(PytorchSpeech):
    def build_model(self) -> nn.Module:
        return models.DeepSpeech(self.definition.model)
