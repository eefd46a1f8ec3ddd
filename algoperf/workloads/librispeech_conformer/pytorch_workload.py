"""The Conformer workload in PyTorch."""

from torch import nn

from algoperf.distributed import distribute_batch_norm
from algoperf.workloads.librispeech.pytorch_base import PytorchSpeech
from algoperf.workloads.librispeech_conformer.librispeech_pytorch import models


class Workload(PytorchSpeech):
    def build_model(self) -> nn.Module:
        return models.Conformer(self.definition.model)

    def align_ranks(self, params: nn.Module) -> None:
        distribute_batch_norm(params)
