"""PyTorch on XLA devices, such as TPUs. One process drives all the devices of its host."""

from typing import Any

import numpy as np
import torch
import torch_xla
import torch_xla.core.xla_model as xla_model
import torch_xla.distributed.spmd as spmd
import torch_xla.runtime as runtime

from algoperf.engines.base import map_leaves
from algoperf.engines.placement import Request
from algoperf.engines.pytorch.engine import PytorchEngine


class XlaEngine(PytorchEngine):
    backend = "xla"
    can_compile = False  # XLA compiles whatever runs.
    can_place_ahead = False

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        count = self.device_count = runtime.global_runtime_device_count()
        self._mesh = spmd.Mesh(np.arange(count), (count,), ("batch",))
        self.version += f" with torch_xla {torch_xla.__version__}"

    def _choose_device(self, request: Request) -> torch.device:
        runtime.use_spmd()
        return torch_xla.device()

    def place(self, batch: Any) -> Any:
        # Tensors are lazy. A new batch is where one step's graph ends and is sent off.
        torch_xla.sync()
        return map_leaves(self._to_devices, batch)

    def _to_devices(self, array: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(array).to(self._device)
        spmd.mark_sharding(tensor, self._mesh, ("batch", *[None] * (tensor.ndim - 1)))
        return tensor

    def wait(self) -> None:
        torch_xla.sync(wait=True)

    def seed_dropout(self, seed: int) -> None:
        super().seed_dropout(seed)
        torch_xla.manual_seed(seed >> 1)

    def random_state(self) -> dict[str, Any]:
        return super().random_state() | {"xla": xla_model.get_rng_state()}

    def set_random_state(self, state: dict[str, Any]) -> None:
        super().set_random_state(state)
        xla_model.set_rng_state(state["xla"])
