"""The settings that say where a run trains."""

import dataclasses
from collections.abc import Sequence

from algoperf.errors import InputError
from algoperf.flag_fields import Group, Settings

ENGINES = ("auto", "cpu", "gpu", "dp", "ddp", "xla")
PRECISIONS = ("fp32", "tf32", "bf16", "fp16")
_DEVICES, _HOSTS = Group("Devices"), Group("Several hosts")


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeviceSettings(Settings):
    engine: str = _DEVICES.flag(
        "auto",
        "Sets how training uses the devices. dp runs one process on several GPUs, ddp runs one "
        "process for each GPU, and xla uses torch_xla. auto follows the launcher and other flags.",
        choices=ENGINES,
    )
    nproc: int | None = _DEVICES.flag(None, "Starts this many processes on this host.", at_least=1)
    num_gpus: int | None = _DEVICES.flag(None, "Uses the first N GPUs of each host.", at_least=1)
    gpu_ids: str | int | Sequence[int] | None = _DEVICES.flag(
        None, "Uses the GPUs with these numbers on each host, as in 0,2."
    )
    precision: str | None = _DEVICES.flag(
        None,
        "Sets the number format of the forward and backward pass. The default is tf32 where the "
        "rules and the GPU allow it, and otherwise fp32.",
        choices=PRECISIONS,
    )

    nnodes: int = _HOSTS.flag(1, "Says how many hosts run this command.", at_least=1)
    node_rank: int | None = _HOSTS.flag(None, "Says which host this is, from 0 up.", at_least=0)
    master_addr: str | None = _HOSTS.flag(
        None, "Gives the address of host 0, unless the variable MASTER_ADDR is set."
    )
    master_port: int | None = _HOSTS.flag(
        None,
        "Gives the port on host 0, unless the variable MASTER_PORT is set. The default is 29500. "
        "JAX uses the port after this one.",
        at_least=1,
        below=65535,
    )
    dist_backend: str | None = _HOSTS.flag(
        None,
        "Sets how PyTorch's processes communicate. The default on GPUs is nccl.",
        choices=("gloo", "nccl"),
    )
    dist_timeout_sec: int | None = _HOSTS.flag(
        None, "Sets how many seconds a process waits for the others.", at_least=1
    )

    @property
    def chosen_gpus(self) -> tuple[int, ...] | None:
        if self.gpu_ids is None:
            return tuple(range(self.num_gpus)) if self.num_gpus else None
        given = self.gpu_ids if isinstance(self.gpu_ids, list | tuple) else [self.gpu_ids]
        words = ",".join(map(str, given)).replace(",", " ").split()
        ids = tuple(int(word) for word in words if word.isdecimal())
        if not ids or len(set(ids)) != len(words):
            raise InputError(f"--gpu_ids takes distinct numbers, as in 0,2, not {self.gpu_ids!r}.")
        return ids

    def _check_devices(self, framework: str) -> None:
        if self.node_rank is not None and self.node_rank >= self.nnodes:
            raise InputError(f"--node_rank counts from 0, and --nnodes is {self.nnodes}.")
        if self.nnodes > 1 and self.node_rank is None:
            raise InputError("--nnodes needs --node_rank: 0 on one host, 1 on the next, and so on.")
        if self.num_gpus and self.gpu_ids is not None:
            raise InputError("Choose either --num_gpus or --gpu_ids.")
        if self.chosen_gpus and self.engine in ("cpu", "xla"):
            raise InputError(f"--engine={self.engine} uses no GPU. Drop --num_gpus and --gpu_ids.")
        if self.chosen_gpus and self.nproc and self.nproc != len(self.chosen_gpus):
            raise InputError(
                f"--nproc={self.nproc} does not fit the {len(self.chosen_gpus)} GPUs chosen, since "
                "each worker takes one. Drop one of the two flags."
            )
        if framework == "jax" and (self.engine == "xla" or self.dist_backend):
            flag = "--dist_backend" if self.dist_backend else "--engine=xla"
            raise InputError(f"{flag} is for --framework=pytorch. Drop it.")
