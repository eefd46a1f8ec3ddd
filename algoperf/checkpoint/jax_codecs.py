"""Checkpoint codecs for JAX's arrays and keys."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from algoperf.checkpoint.codecs import Codec, OnDevice, Parts, instance_of


def _is_typed_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def _describe(sharding: jax.sharding.Sharding) -> Parts | None:
    if not isinstance(sharding, NamedSharding) or not isinstance(mesh := sharding.mesh, Mesh):
        return None
    return {
        # None means all devices, so that a run can resume on another number of them.
        "devices": None if mesh.devices.tolist() == jax.devices() else mesh.device_ids,
        "axes": mesh.axis_names,
        "axis_types": mesh.axis_types,
        "spec": tuple(sharding.spec),
    }


def _sharding(description: Parts) -> NamedSharding:
    devices: Any = jax.devices()
    if description["devices"] is not None:
        by_id = {device.id: device for device in devices}
        devices = np.vectorize(by_id.__getitem__, otypes=[object])(description["devices"])
    mesh = Mesh(devices, description["axes"], description["axis_types"])
    return NamedSharding(mesh, PartitionSpec(*description["spec"]))


def _on_device(array: jax.Array) -> OnDevice:
    def read() -> np.ndarray:
        # A JAX array caches its host copy, so the copy is made from a short-lived alias.
        shards = [shard.data for shard in array.addressable_shards]
        return np.asarray(
            jax.make_array_from_single_device_arrays(array.shape, array.sharding, shards)
        )

    return OnDevice(read)


def _split_array(array: jax.Array) -> Parts:
    # The weak type affects later promotions, and the sharding affects the order of sums.
    parts: Parts = {"weak_type": array.weak_type, "sharding": _describe(array.sharding)}
    if array.is_fully_addressable or array.is_fully_replicated:
        return parts | {"data": _on_device(array)}
    shards = {shard.device.id: _on_device(shard.data) for shard in array.addressable_shards}
    return parts | {"shape": array.shape, "shards": shards}


def _join_array(parts: Parts, _: Any, __: type) -> jax.Array:
    sharding = parts["sharding"] and _sharding(parts["sharding"])
    if "shards" in parts:
        devices = sharding.addressable_devices
        pieces = [jax.device_put(parts["shards"][device.id], device) for device in devices]
        return jax.make_array_from_single_device_arrays(parts["shape"], sharding, pieces)
    data = parts["data"]
    if parts["weak_type"]:
        array = jnp.full(data.shape, data.dtype.type(0).item()).at[...].set(data)
    else:
        array = jnp.array(data)
    return jax.device_put(array, sharding) if sharding else array


CODECS = (
    Codec(
        "jax key",
        _is_typed_key,
        lambda key: {"data": jax.random.key_data(key), "impl": str(jax.random.key_impl(key))},
        lambda parts, _, __: jax.random.wrap_key_data(parts["data"], impl=parts["impl"]),
        bulk=True,
        mutable=False,
    ),
    Codec("jax array", instance_of(jax.Array), _split_array, _join_array, bulk=True, mutable=False),
)
