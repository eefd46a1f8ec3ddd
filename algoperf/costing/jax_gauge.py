"""A plain pass, and counts of memory, in JAX. `pytorch_gauge` has the same functions."""

import gc
from collections.abc import Callable
from typing import Any

import jax

from algoperf.algorithms.recipe import Recipe
from algoperf.algorithms.wrapped import Weights, training_loss
from algoperf.engines.inspection import jax_counter
from algoperf.workloads.jax_base import JaxWorkload


def compilations() -> int:
    return jax_counter()()


def plain_pass(workload: JaxWorkload, recipe: Recipe) -> Any:
    def mean_loss(params: Any, state: Any, batch: Any, rng: Any) -> tuple[jax.Array, Any]:
        summed, count, state = training_loss(workload, recipe, (params, state), batch, rng, True)
        return summed / count, state

    gradient = jax.grad(mean_loss, has_aux=True)
    return jax.jit(lambda weights, batch, rng: gradient(*weights, batch, rng))


def parameters(params: Any) -> list[jax.Array]:
    return jax.tree.leaves(params)


def held_bytes(params: Any) -> int:
    """The bytes of all arrays that this process holds, wherever."""
    gc.collect()
    shards = (array.addressable_data(0) for array in jax.live_arrays())
    return sum({shard.unsafe_buffer_pointer(): shard.nbytes for shard in shards}.values())


def gpu_bytes() -> int:
    return jax.local_devices()[0].memory_stats()["bytes_limit"]


def pass_bytes(workload: JaxWorkload, weights: Weights, batch: Any, rng: Any) -> int:
    """What XLA sets aside for the pass."""
    compiled = plain_pass(workload, Recipe()).lower(weights, batch, rng).compile()
    return compiled.memory_analysis().temp_size_in_bytes


def weight_bytes(workload: JaxWorkload, rng: Any) -> int:
    """It allocates nothing."""
    return _abstract_bytes(lambda: workload.init_variables(rng)[0])


def state_bytes(workload: JaxWorkload, rng: Any, start: Callable[[Weights], Any]) -> int:
    """As `weight_bytes`, for the state of a wrapped optimizer."""
    return _abstract_bytes(lambda: start(workload.init_variables(rng)).state)


def _abstract_bytes(make: Callable[[], Any]) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(jax.eval_shape(make)))
