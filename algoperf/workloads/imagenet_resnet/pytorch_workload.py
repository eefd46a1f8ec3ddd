"""The residual network that the definition describes, in PyTorch."""

from algoperf.workloads.images.pytorch_resnet import Workload

__all__ = ["Workload"]
