"""Handwritten digits and a two-layer perceptron. A development workload: it is not scored."""

from algoperf.datasets.mnist.preparation import DATASETS
from algoperf.workloads.mnist.data import Data
from algoperf.workloads.mnist.weights import weight_links

__all__ = ["DATASETS", "Data", "weight_links"]
