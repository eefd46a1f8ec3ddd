"""Sets up a PyTorch process: its device, its process group, and other frameworks' manners."""

import atexit
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import torch
import torch.distributed as dist
import wrapt
from absl import logging

from algoperf.engines.base import launched_rank, silence_info_logs


class Layout(NamedTuple):
    use_ddp: bool
    local_rank: int
    device: torch.device
    gpus_on_host: int


def layout() -> Layout:
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    device = torch.device("cuda", local_rank) if torch.cuda.is_available() else torch.device("cpu")
    return Layout("LOCAL_RANK" in os.environ, local_rank, device, torch.cuda.device_count())


def start(use_ddp: bool, local_rank: int) -> None:
    """Safe to repeat."""
    is_follower = use_ddp and (launched_rank() != 0 or local_rank != 0)
    _keep_jax_on_cpu()
    # The hook runs now if TensorFlow is already imported, else whenever it is.
    wrapt.register_post_import_hook(
        lambda tensorflow: _restrain_tensorflow(tensorflow, is_follower), "tensorflow"
    )
    torch.backends.cudnn.benchmark = True
    if not use_ddp:
        return
    if is_follower:
        silence_info_logs()
    if torch.cuda.is_available():
        torch.cuda.set_device(local_rank)
    if not dist.is_initialized():
        dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
        atexit.register(_leave_process_group)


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
    os.environ["JAX_PLATFORMS"] = "cpu"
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
