"""What submissions written for older versions of JAX and of the benchmark expect of JAX."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from algoperf import jax_sharding_utils, spec
from algoperf.algorithms.wrapped import is_graph
from algoperf.errors import InputError


@contextlib.contextmanager
def removed_names(tree_functions: Iterable[str]) -> Iterator[None]:
    """Puts back `jax.tree_map` and the related functions, and the old keywords of `jnp.clip`."""
    added = {
        name: getattr(jax.tree_util, name) for name in tree_functions if not hasattr(jax, name)
    }
    current_clip = jnp.clip

    def clip(a: Any, a_min: Any = None, a_max: Any = None, **bounds: Any) -> jax.Array:
        return current_clip(a, **{"min": a_min, "max": a_max} | bounds)

    vars(jax).update(added)
    vars(jnp).update(clip=clip)
    try:
        yield
    finally:
        vars(jnp).update(clip=current_clip)
        for name in added:
            delattr(jax, name)


class PerDevice:
    """The functions of a `jax.pmap` submission, seen as those of a `jax.jit` one.

    The weights keep their device axis from step to step, inside the optimizer state. The harness
    gets the first replica just before an eval, the only time that it reads them as a model.
    """

    def __init__(
        self,
        init_optimizer_state: Callable[..., Any],
        data_selection: Callable[..., Any],
        update_params: Callable[..., Any],
        prepare_for_eval: Callable[..., Any] | None,
    ) -> None:
        if jax.process_count() > 1:
            raise InputError("A jax.pmap submission runs in one process, on all of its devices.")
        self._init = init_optimizer_state
        self._select = data_selection
        self._update = update_params
        self._prepare = prepare_for_eval
        by_device = jax_sharding_utils.get_batch_dim_sharding()
        replicated = jax_sharding_utils.get_replicate_sharding()
        self._stack = jax.jit(_stack, out_shardings=by_device)
        self._split = jax.jit(_split, out_shardings=by_device)
        self._first = jax.jit(_first, out_shardings=replicated)

    def init_optimizer_state(
        self, workload: spec.Workload, params: Any, model_state: Any, point: Any, rng: jax.Array
    ) -> spec.UpdateReturn:
        params, model_state = self._stack((params, model_state))
        self._first((params, model_state))  # The harness's own code compiles off the clock.
        state = self._init(workload, params, model_state, point, _unplaced(rng))
        return state, params, model_state

    def data_selection(
        self,
        workload: spec.Workload,
        input_queue: Iterator[Any],
        triple: spec.UpdateReturn,
        _params: Any,
        _model_state: Any,
        *others: Any,
    ) -> Any:
        *context, rng = others
        batches = map(self._split, input_queue)
        return self._select(workload, batches, *triple, *context, _unplaced(rng))

    def update_params(self, **arguments: Any) -> spec.UpdateReturn:
        triple = _call(self._update, arguments)
        return triple, triple[1], triple[2]

    def prepare_for_eval(self, **arguments: Any) -> spec.UpdateReturn:
        triple = _call(self._prepare, arguments) if self._prepare else arguments["optimizer_state"]
        params, model_state = self._first(tuple(triple[1:]))
        return triple, params, model_state


def _call(function: Callable[..., Any], arguments: dict[str, Any]) -> spec.UpdateReturn:
    names = ("optimizer_state", "current_param_container", "model_state")
    own = dict(zip(names, arguments["optimizer_state"], strict=True))
    state, params, model_state = function(**arguments | own | {"rng": _unplaced(arguments["rng"])})
    return state, params, model_state


def _unplaced(rng: jax.Array) -> jax.Array:
    """`jax.pmap` refuses keys that were split from one that is committed to all devices."""
    return jnp.asarray(jax.device_get(rng))


def _stack(tree: Any) -> Any:
    return jax.tree.map(
        lambda leaf: jnp.broadcast_to(leaf, (jax.device_count(), *leaf.shape)), tree
    )


def _first(tree: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.take, indices=0, axis=0), tree)


def _split(batch: dict[str, Any]) -> dict[str, Any]:
    devices = jax.device_count()
    batch = jax.tree.map(lambda rows: rows.reshape(devices, -1, *rows.shape[1:]), batch)
    if is_graph(graphs := batch.get("inputs")):
        # Each device's edges count from its own first node.
        first = (jnp.arange(devices) * graphs.nodes.shape[1])[:, None]
        batch["inputs"] = graphs._replace(
            senders=graphs.senders - first, receivers=graphs.receivers - first
        )
    return batch
