"""The settings that say where a run trains."""

import dataclasses

from algoperf.errors import InputError, require_choice
from algoperf.flag_fields import require_at_least, setting

ENGINES = ("auto", "cpu", "gpu", "dp", "ddp", "xla")
PRECISIONS = ("fp32", "tf32", "bf16", "fp16")
_DEVICES, _HOSTS = "Devices", "Several hosts"


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeviceSettings:
    engine: str = setting(
        _DEVICES,
        str,
        "auto",
        "cpu; gpu; dp (one process on several GPUs); ddp (a process a GPU); xla (torch_xla); or "
        "auto, which follows the launcher and the other flags.",
    )
    nproc: int | None = setting(_DEVICES, int, None, "Starts so many workers on this host.")
    num_gpus: int | None = setting(_DEVICES, int, None, "Uses the first so many GPUs of a host.")
    gpu_ids: str | None = setting(_DEVICES, str, None, "Uses these GPUs of a host, as in 0,2.")
    precision: str | None = setting(
        _DEVICES,
        str,
        None,
        "fp32, tf32, bf16 or fp16, for the forward and backward pass. If not given: tf32 where "
        "the rules and the GPU allow it.",
    )

    nnodes: int = setting(_HOSTS, int, 1, "How many hosts run this command.")
    node_rank: int | None = setting(_HOSTS, int, None, "Which of them this is, from 0.")
    master_addr: str | None = setting(_HOSTS, str, None, "The address of host 0. MASTER_ADDR wins.")
    master_port: int | None = setting(
        _HOSTS, int, None, "Its port; 29500 if not given. JAX takes the next. MASTER_PORT wins."
    )
    dist_backend: str | None = setting(
        _HOSTS, str, None, "PyTorch's: nccl or gloo. If not given: nccl on GPUs."
    )
    dist_timeout_sec: int | None = setting(
        _HOSTS, int, None, "How long a process waits for the others."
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
        require_choice("--engine", self.engine, ENGINES)
        require_choice("--precision", self.precision or "fp32", PRECISIONS)
        require_choice("--dist_backend", self.dist_backend or "gloo", ("gloo", "nccl"))
        require_at_least(self, nproc=1, num_gpus=1, nnodes=1, node_rank=0, dist_timeout_sec=1)
        if self.master_port is not None and not 0 < self.master_port < 2**16 - 1:
            raise InputError(f"--master_port must be from 1 to 65534, not {self.master_port}.")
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
                "each worker takes one. Drop either."
            )
        if framework == "jax" and (self.engine == "xla" or self.dist_backend):
            flag = "--dist_backend" if self.dist_backend else "--engine=xla"
            raise InputError(f"{flag} is for --framework=pytorch. Drop it.")
