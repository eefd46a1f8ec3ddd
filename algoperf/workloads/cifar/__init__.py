"""CIFAR-10 and a ResNet-18. A development workload: it is not scored."""

from algoperf.datasets.cifar.preparation import DATASETS
from algoperf.workloads.cifar.data import Data
from algoperf.workloads.imagenet_resnet.resnet import weight_links

__all__ = ["DATASETS", "Data", "weight_links"]
