"""JAX on a one-axis mesh of all devices, in one process or several."""

import collections
import contextlib
import dataclasses
import functools
import importlib.util
import os
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.compilation_cache import compilation_cache
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from algoperf import spec
from algoperf.engines import base, placement
from algoperf.errors import InputError
from algoperf.processes import ports
from algoperf.processes.system import ranks_on_this_host

BATCH_AXIS = "batch"
_T = TypeVar("_T")
_MEMORY_FRACTIONS = ("XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION")
_HALF_TYPES = {"bf16": jnp.bfloat16, "fp16": jnp.float16}


@functools.cache
def sharding(*axes: str) -> NamedSharding:
    # jax.make_mesh would make the axes explicit, which submissions do not expect.
    return NamedSharding(Mesh(jax.devices(), (BATCH_AXIS,)), PartitionSpec(*axes))


class _Placer:
    """A jitted call places arrays several times faster than `jax.device_put`, but it queues behind
    the steps. Once it is slow we use `device_put`, or step time would be logged as data time.
    """

    _SLOW_SEC, _SLOW_CALLS_IN_A_ROW = 1e-3, 3

    def __init__(self, rows: NamedSharding) -> None:
        self._rows = rows
        self._jitted = jax.jit(lambda batch: batch, in_shardings=rows, out_shardings=rows)
        self._slow_calls = 0

    def __call__(self, batch: Any) -> Any:
        if self._slow_calls == self._SLOW_CALLS_IN_A_ROW:
            return jax.device_put(batch, self._rows)
        began = time.perf_counter()
        placed = self._jitted(batch)
        is_slow = time.perf_counter() - began > self._SLOW_SEC
        self._slow_calls = self._slow_calls + 1 if is_slow else 0
        return placed


class JaxEngine(base.Engine):
    version = jax.__version__
    backend = "jax"
    stateless_types = (jax.sharding.Sharding, Mesh, PartitionSpec, jax.tree_util.PyTreeDef)

    def __init__(self, request: placement.Request) -> None:
        if placement.release_jax(os.environ):
            jax.config.update("jax_platforms", os.environ["JAX_PLATFORMS"] or None)
        if request.engine == "cpu":
            jax.config.update("jax_platforms", "cpu")
        elif request.engine != "gpu" and os.environ.get("JAX_PLATFORMS") == "cpu":
            request = dataclasses.replace(request, engine="cpu")  # The user chose the CPU.
        if request.jax_memory_fraction and os.environ.keys().isdisjoint(_MEMORY_FRACTIONS):
            os.environ[_MEMORY_FRACTIONS[0]] = f"{request.jax_memory_fraction:.2f}"
        if placement.launched_world_size() > 1 and not jax.distributed.is_initialized():
            _join_processes(request.timeout_sec)
        self.rank = jax.process_index()
        self.world_size = jax.process_count()
        self.device_count = jax.device_count()
        counts = [*collections.Counter(device.process_index for device in jax.devices()).values()]
        if len(set(counts)) > 1:
            raise InputError(f"Every process needs the same number of devices, not {counts}.")
        if not self.is_main:
            base.silence_info_logs()
        gpus = [device for device in jax.local_devices() if device.platform == "gpu"]
        self.gpu_names = [gpu.device_kind for gpu in gpus]
        # Where a host has several processes, each sees one of its GPUs.
        request.require_gpus(len(gpus) * ranks_on_this_host(), "jax", _cuda_of_plugin())
        alone = "dp" if self.device_count > 1 else jax.default_backend()
        self.name = "ddp" if self.world_size > 1 else alone
        has_tf32 = bool(gpus) and all(_has_tf32(gpu) for gpu in gpus)
        self.precision = request.settle_precision(has_tf32)
        if jax.default_backend() != "cpu":
            use_tf32 = has_tf32 and self.precision != "fp32"
            precision = "tensorfloat32" if use_tf32 else "float32"
            jax.config.update("jax_default_matmul_precision", precision)
        self._rows = sharding(BATCH_AXIS)
        self._place = _Placer(self._rows)
        self._unstack = jax.jit(jnp.unstack, out_shardings=sharding())

    def place(self, batch: Any) -> Any:
        if self.world_size == 1:
            return self._place(batch)
        join = functools.partial(jax.make_array_from_process_local_data, self._rows)
        return jax.tree.map(join, batch)

    def to_host(self, outputs: Any) -> Any:
        def local_rows(array: jax.Array) -> np.ndarray:
            shards = sorted(array.addressable_shards, key=lambda shard: shard.index[0].start or 0)
            return np.concatenate([shard.data for shard in shards])

        return jax.tree.map(local_rows, jax.device_put(outputs, self._rows))

    def keys(self, bits: np.ndarray) -> list[spec.RandomState]:
        return list(self._unstack(bits))

    def wait(self) -> None:
        # This waits for every live array, since any object of the submission may hold results.
        jax.block_until_ready(jax.live_arrays())
        jax.effects_barrier()

    def when_computed(self, outputs: Any, action: Callable[[], None]) -> None:
        # With an output as its argument, the callback repeats under vmap and pmap too.
        first = jax.tree.leaves(outputs)[0]
        jax.debug.callback(lambda _: action(), first[(0,) * first.ndim])

    def global_rows(self, rows: int) -> int:
        return rows

    def is_finite(self, params: spec.ParameterContainer) -> bool:
        if jax.default_backend() != "cpu":
            return bool(_is_finite(params))
        # On the CPU, NumPy needs no copy, and saves seconds of compiling.
        leaves = map(jnp.asarray, jax.tree.leaves(params))
        return all(
            np.isfinite(shard.data).all() for leaf in leaves for shard in leaf.addressable_shards
        )

    def maximum(self, values: Sequence[float]) -> list[float]:
        if self.world_size == 1:
            return list(values)
        # The values travel as uint32 words, because JAX would round float64 to float32.
        words = _all_gather(np.array(values, np.float64).view(np.uint32))
        return words.view(np.float64).max(axis=0).tolist()

    def gather(self, value: _T) -> list[_T]:
        if self.world_size == 1:
            return [value]
        payload = pickle.dumps(value)
        (longest,) = self.maximum([len(payload)])
        # Each new size compiles, so round up. Unpickling ignores what follows the end.
        padded = payload.ljust(1 << int(longest).bit_length(), b"\0")
        return [pickle.loads(row.tobytes()) for row in _all_gather(np.frombuffer(padded, np.uint8))]

    def all_ranks_failed(self) -> bool:
        # JAX has no collective with a time-out, so there is no safe way to ask the others.
        return self.world_size == 1

    def release(self) -> None:
        jax.clear_caches()
        self._place = _Placer(self._rows)

    @contextlib.contextmanager
    def fair_conditions(self) -> Iterator[None]:
        """Turns off the compilation cache on disk, except for trials that are not timed."""
        usual = jax.config.values["jax_compilation_cache_dir"]
        _cache_in(shared := os.environ.get(placement.UNTIMED_CACHE))
        if shared:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        try:
            yield
        finally:
            _cache_in(usual)

    def in_half_precision(self, model_fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> _T:
        from flax import linen as nn

        half = _HALF_TYPES[self.precision]
        products = (nn.Dense, nn.DenseGeneral, nn.Conv, nn.ConvTranspose, nn.Einsum)

        def autocast(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            if context.method_name != "__call__" or not isinstance(context.module, products):
                return method(*args, **kwargs)
            object.__setattr__(context.module, "dtype", half)  # Modules are frozen.
            return method(*args, **kwargs).astype(jnp.float32)

        with nn.intercept_methods(autocast):
            return model_fn(*args, **kwargs)

    def trace(self, folder: Path) -> contextlib.AbstractContextManager[Any]:
        return jax.profiler.trace(folder)


def _cache_in(folder: str | None) -> None:
    jax.config.update("jax_compilation_cache_dir", folder)
    compilation_cache.reset_cache()


@jax.jit
def _is_finite(params: spec.ParameterContainer) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)]).all()


def _cuda_of_plugin() -> str | None:
    return next(
        (major for major in ("13", "12") if importlib.util.find_spec(f"jax_cuda{major}_plugin")),
        None,
    )


def _has_tf32(gpu: Any) -> bool:
    return "cuda" in gpu.client.platform_version.lower() and float(gpu.compute_capability) >= 8


def _all_gather(array: np.ndarray) -> np.ndarray:
    """Gathers a row from each process. `process_allgather` would redo its set-up on every call."""
    devices = jax.local_device_count()
    copies = np.tile(array, (devices, 1))
    rows = jax.make_array_from_process_local_data(sharding(BATCH_AXIS), copies)
    return np.ascontiguousarray(np.asarray(_replicator()(rows).addressable_data(0))[::devices])


@functools.cache
def _replicator() -> Callable[[jax.Array], jax.Array]:
    return jax.jit(lambda rows: rows, out_shardings=sharding())


def _join_processes(timeout_sec: int | None) -> None:
    """Starts `jax.distributed` from torchrun's variables."""
    host = os.environ["MASTER_ADDR"]
    # torchrun itself listens on MASTER_PORT.
    address = os.environ.get(
        "JAX_COORDINATOR_ADDRESS", f"{host}:{int(os.environ['MASTER_PORT']) + 1}"
    )
    rank, world_size = placement.launched_rank(), placement.launched_world_size()
    if rank == 0:
        ports.require_free_port(int(address.rpartition(":")[2]))
    on_host = ranks_on_this_host()
    is_local = on_host == world_size or address.startswith(f"{ports.LOOPBACK}:")
    jax.distributed.initialize(
        address,
        num_processes=world_size,
        process_id=rank,
        local_device_ids=int(os.environ["LOCAL_RANK"]) if on_host > 1 else None,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address if is_local else None,
        initialization_timeout=timeout_sec or 300,
    )
