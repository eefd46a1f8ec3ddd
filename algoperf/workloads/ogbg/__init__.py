"""Molecular property prediction on ogbg-molpcba, with a graph network."""

from algoperf.datasets.ogbg.preparation import DATASETS
from algoperf.workloads.ogbg.data import Data
from algoperf.workloads.ogbg.weights import weight_links

__all__ = ["DATASETS", "Data", "weight_links"]
