"""ImageNet and a ResNet-50."""

from algoperf.datasets.imagenet.preparation import DATASETS
from algoperf.workloads.imagenet.data import Data
from algoperf.workloads.imagenet_resnet.resnet import weight_links

__all__ = ["DATASETS", "Data", "weight_links"]
