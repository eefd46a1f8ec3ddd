"""The residual network that the definition describes, in PyTorch."""

from algoperf.workloads.imagenet_resnet.pytorch_workload import Workload

__all__ = ["Workload"]
