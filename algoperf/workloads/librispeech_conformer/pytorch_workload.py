"""The Conformer workload in PyTorch."""

from torch import nn

from algoperf.distributed import distribute_batch_norm
from algoperf.workloads.librispeech.pytorch_base import PytorchSpeech
from algoperf.workloads.librispeech_conformer.librispeech_pytorch import models


class Workload(PytorchSpeech):
    model_class = models.Conformer

    def align_ranks(self, params: nn.Module) -> None:
        distribute_batch_norm(params)
