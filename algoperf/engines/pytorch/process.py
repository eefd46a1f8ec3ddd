"""Sets up a PyTorch process's device and process group, and keeps other frameworks off the GPU."""

import atexit
import contextlib
import datetime
import os
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import wrapt
from absl import logging
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from algoperf.engines import placement
from algoperf.engines.base import silence_info_logs
from algoperf.errors import InputError
from algoperf.processes import ports

_chosen_device: torch.device | None = None
_is_data_parallel = False


class Layout(NamedTuple):
    use_ddp: bool
    local_rank: int
    device: torch.device
    gpus_on_host: int


def layout() -> Layout:
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    device = _chosen_device or default_device()
    gpus = torch.cuda.device_count() if device.type == "cuda" else 0
    return Layout(placement.is_launched(), local_rank, device, gpus)


def count_gpus() -> int:
    return torch.cuda.device_count()


def default_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))


def choose(device: torch.device, is_data_parallel: bool) -> None:
    """Decides what `layout` and `wrap` do from now on."""
    global _chosen_device, _is_data_parallel
    _chosen_device, _is_data_parallel = device, is_data_parallel


def wrap(model: nn.Module, find_unused_parameters: bool = False) -> nn.Module:
    """Moves a model to this process's device, and spreads it over the others."""
    device = layout().device
    model = model.to(device)
    if dist.is_initialized():
        gpus = [device] if device.type == "cuda" else None
        return DistributedDataParallel(model, gpus, find_unused_parameters=find_unused_parameters)
    return nn.DataParallel(model) if _is_data_parallel else model


def unwrap(model: nn.Module) -> nn.Module:
    """Removes a DistributedDataParallel or DataParallel wrapper, if the model has one."""
    return model.module if isinstance(model, DistributedDataParallel | nn.DataParallel) else model


def start(
    use_ddp: bool,
    local_rank: int,
    backend: str | None = None,
    timeout_sec: int | None = None,
    limit_tf_threads: bool = True,
) -> None:
    """Reserves the GPUs for PyTorch and, under DDP, joins the group. It is safe to call again."""
    is_follower = use_ddp and (placement.launched_rank() != 0 or local_rank != 0)
    _keep_jax_on_cpu()
    one_thread = is_follower and limit_tf_threads
    # The hook runs now if TensorFlow is already imported, else whenever it is.
    wrapt.register_post_import_hook(
        lambda tensorflow: _restrain_tensorflow(tensorflow, one_thread), "tensorflow"
    )
    if not use_ddp:
        return
    if is_follower:
        silence_info_logs()
    if on_gpu := layout().device.type == "cuda":
        torch.cuda.set_device(local_rank)
    if not dist.is_initialized():
        launcher_listens = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        if not is_follower and not launcher_listens and "MASTER_PORT" in os.environ:
            ports.require_free_port(int(os.environ["MASTER_PORT"]))
        timeout = datetime.timedelta(seconds=timeout_sec) if timeout_sec else None
        try:
            dist.init_process_group(backend or ("nccl" if on_gpu else "gloo"), timeout=timeout)
        except (dist.DistStoreError, dist.DistNetworkError) as error:
            raise InputError(
                f"The processes did not meet at {os.environ['MASTER_ADDR']}:"
                f"{os.environ['MASTER_PORT']}. Start the command on each host, with its own "
                f"--node_rank. PyTorch says: {str(error).splitlines()[0]}"
            ) from None
        atexit.register(_leave_process_group)


@contextlib.contextmanager
def some_process_group() -> Iterator[None]:
    """Provides a process group of this process alone, unless a group exists already."""
    if dist.is_initialized():
        yield
        return
    os.environ.setdefault("GLOO_SOCKET_IFNAME", ports.LOOPBACK_INTERFACE)
    backend = "nccl" if layout().device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    try:
        yield
    finally:
        dist.destroy_process_group()


def maximum(
    values: Sequence[float], device: torch.device | str, group: dist.ProcessGroup | None = None
) -> list[float]:
    tensor = torch.tensor(values, dtype=torch.float64, device=device)
    dist.all_reduce(tensor, dist.ReduceOp.MAX, group)
    return tensor.tolist()


def _leave_process_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def _keep_jax_on_cpu() -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    placement.hold_jax_on_cpu()
    if jax := sys.modules.get("jax"):
        # Every public way to ask JAX for its backends would start them.
        started = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", {})
        if set(started) - {"cpu"}:
            _warn_too_late("JAX")
        jax.config.update("jax_platforms", "cpu")


def _restrain_tensorflow(tensorflow: ModuleType, one_thread: bool) -> None:
    # TensorFlow refuses both changes once it has started.
    try:
        tensorflow.config.set_visible_devices([], "GPU")
    except RuntimeError:
        _warn_too_late("TensorFlow")
    if one_thread:
        try:
            tensorflow.config.threading.set_intra_op_parallelism_threads(1)
            tensorflow.config.threading.set_inter_op_parallelism_threads(1)
        except RuntimeError:
            logging.warning("TensorFlow has already started, and keeps its threads.")


def _warn_too_late(framework: str) -> None:
    logging.warning(
        "%s has already started a GPU backend, and may hold memory that PyTorch needs. "
        "Call pytorch_init before using it.",
        framework,
    )


def wrapper_state(model: nn.Module) -> dict[str, Any]:
    names = ("training", "require_forward_param_sync") if unwrap(model) is not model else ()
    return {name: getattr(model, name) for name in names if hasattr(model, name)}


def set_wrapper_state(model: nn.Module, state: dict[str, Any]) -> None:
    model.training = unwrap(model).training
    vars(model).update({name: state[name] for name in wrapper_state(model) if name in state})
