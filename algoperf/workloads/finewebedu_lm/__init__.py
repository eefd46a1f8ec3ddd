"""Language modelling on FineWeb-Edu, with a decoder-only transformer."""

from algoperf.datasets.finewebedu.preparation import DATASETS
from algoperf.workloads.finewebedu_lm.data import Data
from algoperf.workloads.finewebedu_lm.weights import weight_links

__all__ = ["DATASETS", "Data", "weight_links"]
