"""PyTorch on one device a process, with DDP between processes."""

import datetime
import sys
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

from algoperf import spec
from algoperf.engines import pytorch_codecs, pytorch_process
from algoperf.engines.base import Engine, map_leaves

_T = TypeVar("_T")
_WAIT_FOR_OTHER_FAILURES = datetime.timedelta(seconds=10)


class PytorchEngine(Engine):
    version = str(torch.__version__)
    codecs = pytorch_codecs.CODECS
    stateless_types = (dist.ProcessGroup,)

    def __init__(self, allow_tf32: bool) -> None:
        use_ddp, local_rank, self._device, _ = pytorch_process.layout()
        pytorch_process.start(use_ddp, local_rank)
        self.rank = dist.get_rank() if use_ddp else 0
        self.world_size = self.device_count = dist.get_world_size() if use_ddp else 1
        # The harness talks over gloo even on GPUs: NCCL would make the host wait for the device.
        # Failed ranks meet in a group of their own, where no healthy rank can answer by mistake.
        self._host_group, self._failure_group = (
            dist.new_group(backend="gloo") if self.world_size > 1 else None for _ in range(2)
        )
        self._on_gpu = self._device.type == "cuda"
        self.gpu_names = [torch.cuda.get_device_name(self._device)] if self._on_gpu else []
        use_tf32 = allow_tf32 and self._on_gpu and torch.cuda.is_tf32_supported()
        self.precision = "tf32" if use_tf32 else "fp32"
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = use_tf32

    def place(self, batch: Any) -> Any:
        return map_leaves(self._to_gpu if self._on_gpu else torch.from_numpy, batch)

    def _to_gpu(self, array: np.ndarray) -> torch.Tensor:
        # A copy from pageable memory would wait for the previous step.
        return torch.from_numpy(array).pin_memory().to(self._device, non_blocking=True)

    def to_host(self, outputs: Any) -> Any:
        return map_leaves(lambda tensor: tensor.numpy(force=True), outputs)

    def keys(self, bits: np.ndarray) -> list[spec.RandomState]:
        # Never negative, since submissions pass them to seeding functions.
        return list((bits >> 1).astype(np.int32))

    def wait(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize(self._device)

    def is_finite(self, params: nn.Module) -> bool:
        return all(parameter.isfinite().all() for parameter in params.parameters())

    def maximum(self, values: Sequence[float]) -> list[float]:
        if self.world_size == 1:
            return list(values)
        return pytorch_process.maximum(values, "cpu", self._host_group)

    def gather(self, value: _T) -> list[_T]:
        gathered = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(gathered, value, self._host_group)
        return gathered

    def all_ranks_failed(self) -> bool:
        if self.world_size > 1:
            try:
                dist.barrier(self._failure_group, async_op=True).wait(_WAIT_FOR_OTHER_FAILURES)
            except RuntimeError:
                return False
        return True

    def release(self) -> None:
        if "torch._dynamo" in sys.modules:
            torch.compiler.reset()
        if self._on_gpu:
            torch.cuda.empty_cache()

    def compile(self, params: nn.Module) -> None:
        # In place, so that parameter names gain no prefix.
        params.compile()

    def seed(self, seed: int) -> None:
        super().seed(seed)
        torch.manual_seed(seed)

    def seed_dropout(self, seed: int) -> None:
        torch.manual_seed(seed)

    def random_state(self) -> dict[str, Any]:
        state = super().random_state() | {"torch": torch.get_rng_state().numpy()}
        if self._on_gpu:
            state["cuda"] = torch.cuda.get_rng_state(self._device).numpy()
        return state

    def set_random_state(self, state: dict[str, Any]) -> None:
        super().set_random_state(state)
        torch.set_rng_state(torch.from_numpy(state["torch"]))
        if self._on_gpu and "cuda" in state:
            torch.cuda.set_rng_state(torch.from_numpy(state["cuda"]), self._device)
