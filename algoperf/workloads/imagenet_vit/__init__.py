"""ImageNet and a vision transformer, ViT-S/16."""

from algoperf.datasets.imagenet.preparation import DATASETS
from algoperf.workloads.imagenet.data import Data
from algoperf.workloads.imagenet_vit.weights import weight_links

__all__ = ["DATASETS", "Data", "weight_links"]
