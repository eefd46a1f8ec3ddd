"""Collectives for PyTorch submissions. They also work with no process group."""

from algoperf.engines.pytorch.collectives import (
    barrier,
    broadcast,
    distribute_batch_norm,
    gather,
    gather_objects,
    rank,
    reduce,
    world_size,
)
from algoperf.engines.pytorch.process import unwrap

__all__ = [
    "barrier",
    "broadcast",
    "distribute_batch_norm",
    "gather",
    "gather_objects",
    "rank",
    "reduce",
    "unwrap",
    "world_size",
]
