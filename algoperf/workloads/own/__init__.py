"""A workload from a user's model, loss and data set. See docs/reference/own-workloads.md."""

from algoperf.workloads.own.data import Data, find_data

__all__ = ["Data", "find_data"]
