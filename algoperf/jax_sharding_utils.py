"""Places arrays on the one-axis device mesh, whose axis is named `batch`."""

from typing import Any

import jax
from jax.sharding import NamedSharding

from algoperf.engines.jax import engine

__all__ = [
    "get_batch_dim_sharding",
    "get_batch_sharding",
    "get_replicate_sharding",
    "replicate",
    "shard_along_batch_dim",
]


def get_replicate_sharding() -> NamedSharding:
    """The sharding that puts a whole copy on every device."""
    return engine.sharding()


def get_batch_dim_sharding() -> NamedSharding:
    """The sharding that splits axis 0 over the devices."""
    return engine.sharding(engine.BATCH_AXIS)


get_batch_sharding = get_batch_dim_sharding


def replicate(tree: Any) -> Any:
    return jax.device_put(tree, get_replicate_sharding())


def shard_along_batch_dim(tree: Any) -> Any:
    return jax.device_put(tree, get_batch_dim_sharding())
