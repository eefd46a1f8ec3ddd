"""MRI slices from a quarter of their k-space, and a U-Net."""

from algoperf.datasets.fastmri.preparation import DATASETS
from algoperf.workloads.fastmri.data import Data
from algoperf.workloads.fastmri.weights import weight_links

__all__ = ["DATASETS", "Data", "weight_links"]
