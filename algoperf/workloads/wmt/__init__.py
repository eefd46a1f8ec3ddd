"""German to English translation on WMT, with a transformer."""

from algoperf.datasets.wmt.preparation import DATASETS
from algoperf.workloads.wmt.data import Data
from algoperf.workloads.wmt.weights import weight_links

__all__ = ["DATASETS", "Data", "weight_links"]
