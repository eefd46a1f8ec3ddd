"""The DeepSpeech workload in PyTorch."""

from algoperf.workloads.librispeech.pytorch_base import PytorchSpeech
from algoperf.workloads.librispeech_deepspeech.librispeech_pytorch import models


class Workload(PytorchSpeech):
    model_class = models.DeepSpeech
