"""Click prediction on Criteo's Terabyte Click Logs, with DLRM."""

from algoperf.datasets.criteo1tb.preparation import DATASETS
from algoperf.workloads.criteo1tb.data import Data
from algoperf.workloads.criteo1tb.weights import weight_links

__all__ = ["DATASETS", "Data", "weight_links"]
