"""The residual network that the definition describes, in JAX."""

from algoperf.workloads.imagenet_resnet.jax_workload import Workload

__all__ = ["Workload"]
