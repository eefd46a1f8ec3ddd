"""Process set-up, time across ranks and BatchNorm freezing, for PyTorch."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm

from algoperf.engines.pytorch import process
from algoperf.profiler import Profiler

__all__ = ["pytorch_init", "pytorch_setup", "sync_ddp_time", "update_batch_norm_fn"]


def pytorch_setup() -> tuple[bool, int, torch.device, int]:
    """Returns (use_ddp, local rank, device, GPUs on this host), and changes nothing."""
    return process.layout()


def pytorch_init(
    use_pytorch_ddp: bool, rank: int, profiler: Profiler, limit_tf_threads: bool = True
) -> None:
    """Gives the GPUs to PyTorch alone and, under DDP, joins the process group.

    With `limit_tf_threads`, TensorFlow gets one thread on each rank but the first.
    """
    torch.backends.cudnn.benchmark = True
    process.start(use_pytorch_ddp, rank, limit_tf_threads=limit_tf_threads)
    if use_pytorch_ddp:
        profiler.set_local_rank(rank)


def sync_ddp_time(time: float, device: torch.device) -> float:
    """The largest `time` of any rank."""
    if not dist.is_initialized():
        return float(time)
    return process.maximum([time], device)[0]


def update_batch_norm_fn(module: nn.Module, update_batch_norm: bool) -> None:
    """Freezes or releases the running statistics of one BatchNorm layer; see `Module.apply`.

    A frozen layer in train mode still normalises with the batch's statistics. Any module with
    `running_mean`, `running_var` and `momentum` counts as BatchNorm, except InstanceNorm.
    """
    if isinstance(module, _InstanceNorm) or not all(
        hasattr(module, name) for name in ("running_mean", "running_var", "momentum")
    ):
        return
    frozen = hasattr(module, "momentum_backup")
    if not update_batch_norm:
        if not frozen:
            module.momentum_backup = module.momentum
        backup = module.momentum_backup
        zero = torch.zeros_like(backup) if isinstance(backup, torch.Tensor) else 0.0
        module.momentum = zero  # type: ignore[assignment]
    elif frozen:
        module.momentum = module.momentum_backup
        del module.momentum_backup
    else:
        return
    if isinstance(module, _BatchNorm) and module.running_mean is not None:
        # Zero times an infinite activation is NaN, so the update must be skipped altogether.
        module.track_running_stats = update_batch_norm
