"""The residual network that the definition describes, in JAX."""

from algoperf.workloads.images.jax_resnet import Workload

__all__ = ["Workload"]
