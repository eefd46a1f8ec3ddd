"""A user's `flax.nnx.Module`, as functions of its variables."""

import contextlib
import inspect
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
from flax import nnx, traverse_util

from algoperf import spec
from algoperf.errors import InputError
from algoperf.workloads.own import calls, jax_layers, jax_trace
from algoperf.workloads.own.dataflow import Modes
from algoperf.workloads.own.source import Source, accepted

_KINDS = (nnx.Param, nnx.RngState, ...)


class NnxModel:
    """The model's random streams are not stored. Each step seeds them from that step's key."""

    def __init__(self, source: Source, inputs: Any) -> None:
        self._source = source
        abstract = nnx.eval_shape(lambda: self._built(0))
        self._graph, *self._states = nnx.split(abstract, *_KINDS)
        self.arguments = calls.passing(source, abstract.__call__, inputs)

    def _built(self, rng: Any) -> Any:
        model = self._source.model(rngs=nnx.Rngs(rng))
        if not isinstance(model, nnx.Module):
            raise InputError(
                f"{self._source.path}: a model that takes rngs must return a flax.nnx.Module, not "
                f"this {type(model).__name__}."
            )
        return model

    def init(self, rng: jax.Array) -> spec.ModelInitState:
        params, _, others = nnx.state(self._built(_typed(rng)), *_KINDS)
        return _as_dict(params), _as_dict(others) or None

    def survey(self) -> tuple[spec.ModelInitState, dict[str, Any]]:
        """The shapes of its variables, and its layers by path."""
        shapes = jax.eval_shape(self.init, jax_trace.KEY)
        return shapes, _layers(nnx.merge(self._graph, *self._states))

    def apply(
        self,
        params: Any,
        model_state: Any,
        inputs: Any,
        rng: Any,
        *,
        train: bool,
        dropout_rate: Any = None,
        modes: Modes | None = None,
    ) -> tuple[Any, Any]:
        of_params, streams, of_others = self._states
        for_layers, for_call = jax.random.split(_typed(rng))
        states = _seeded(streams, for_layers), _filled(of_others, model_state or {})
        model = nnx.merge(self._graph, _filled(of_params, params), *states)
        model.train() if train else model.eval()
        args, kwargs = self.arguments(inputs)
        offered = jax_layers.mode_flags(train) | {"rngs": (rngs := nnx.Rngs(for_call))}
        offered |= {} if dropout_rate is None else {"dropout_rate": dropout_rate}
        kwargs |= accepted(model.__call__, **offered)
        if dropout_rate is not None and "dropout_rate" not in kwargs:
            for layer in _layers(model).values():
                if isinstance(layer, nnx.Dropout):
                    # A layer that was built with a rate of 0 may have no stream.
                    vars(layer).update(
                        rate=dropout_rate, rngs=rngs if layer.rngs is None else layer.rngs
                    )
        with _recording(model, modes) if modes else contextlib.nullcontext():
            outputs = model(*args, **kwargs)
        # Variables that the pass added with `sow` are dropped.
        now = traverse_util.flatten_dict(_as_dict(nnx.state(model, *_KINDS)[2]))
        new_state = traverse_util.path_aware_map(lambda path, _: now[path], model_state or {})
        return outputs, new_state


@contextlib.contextmanager
def _recording(model: nnx.Module, modes: Modes) -> Iterator[None]:
    """Notes which layers behave as in training. nnx has no interceptors, so this patches them."""
    names = {id(layer): name for name, layer in _layers(model).items()}

    def noting(kind: Any, flag: str, is_on: dict[str, bool]) -> Any:
        original = kind.__call__

        def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
            given = inspect.signature(original).bind(layer, *args, **kwargs).arguments.get(flag)
            if getattr(layer, "rate", True):
                is_off = getattr(layer, flag) if given is None else given
                is_on[names.get(id(layer), kind.__name__)] = not is_off
            return original(layer, *args, **kwargs)

        return mock.patch.object(kind, "__call__", call)

    with (
        noting(nnx.Dropout, "deterministic", modes.dropouts),
        noting(nnx.BatchNorm, "use_running_average", modes.batch_norms),
    ):
        yield


def _typed(rng: Any) -> jax.Array:
    is_typed = jnp.issubdtype(rng.dtype, jax.dtypes.prng_key)
    return rng if is_typed else jax.random.wrap_key_data(rng)


def _layers(model: nnx.Module) -> dict[str, Any]:
    nodes = nnx.iter_graph(model)
    return {"/".join(map(str, path)): node for path, node in nodes if isinstance(node, nnx.Module)}


def _keys(path: Any) -> tuple[str, ...]:
    return tuple(str(entry.key) for entry in path if isinstance(entry, jax.tree_util.DictKey))


def _as_dict(state: Any) -> dict[str, Any]:
    """Optimizers get what they get from a Linen model: nested dicts of arrays, with text keys."""
    leaves = jax.tree.leaves_with_path(state)
    return traverse_util.unflatten_dict({_keys(path): leaf for path, leaf in leaves})


def _filled(state: Any, arrays: Mapping[str, Any]) -> Any:
    flat = traverse_util.flatten_dict(arrays)
    return jax.tree.map_with_path(lambda path, _: flat[_keys(path)], state)


def _seeded(streams: Any, key: jax.Array) -> Any:
    """Gives each random stream a new key, and sets its count to 0."""
    leaves, form = jax.tree.flatten(streams)
    seeded = (
        jax.random.split(jax.random.fold_in(key, index), leaf.shape)
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        else jnp.zeros(leaf.shape, leaf.dtype)
        for index, leaf in enumerate(leaves)
    )
    return jax.tree.unflatten(form, seeded)
