"""The devices that a run asks for, and the rank that its launcher gave it. No framework loads."""

import dataclasses
import os
import re
from collections.abc import MutableMapping

from algoperf.engines import gpus
from algoperf.errors import InputError
from algoperf.processes.ports import LOOPBACK

ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
VISIBLE_AT_FIRST = "ALGOPERF_VISIBLE_GPUS"
UNTIMED_CACHE = "ALGOPERF_UNTIMED_JAX_CACHE"
"""Names a folder in which trials whose seconds do not count may share what JAX has compiled."""
_JAX_PLATFORMS_AT_FIRST = "ALGOPERF_JAX_PLATFORMS"
_FIRST_SLURM_PORT, _SLURM_PORTS = 20_000, 10_000


class NoGpuError(InputError):
    """The arguments are the cause and the hint, which a comparison replaces with its own."""

    def __str__(self) -> str:
        return " ".join(self.args)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    engine: str = "auto"
    gpu_ids: tuple[int, ...] | None = None
    precision: str | None = None
    allow_tf32: bool = False
    """Whether TF32 is used when no precision is named."""
    backend: str | None = None
    timeout_sec: int | None = None
    limits_split_size: bool = False
    expandable_segments: bool = False
    cudnn_benchmark: bool = True
    jax_memory_fraction: float | None = None

    def settle_precision(self, has_tf32: bool) -> str:
        if self.precision == "tf32" and not has_tf32:
            raise InputError(
                "--precision=tf32 needs NVIDIA GPUs of the Ampere generation or later. Use fp32."
            )
        return self.precision or ("tf32" if self.allow_tf32 and has_tf32 else "fp32")

    def require_gpus(self, found: int, package: str, cuda: str | None) -> None:
        """`cuda` is the version that the framework's package was built for."""
        if not found and self.engine != "cpu" and gpus.are_present():
            raise NoGpuError(
                f"This host has GPUs, but {package} sees none. {gpus.why_unseen(package, cuda)}",
                "To train on the CPU, add --engine=cpu.",
            )
        if self.gpu_ids and found < len(self.gpu_ids):
            raise _no_such_gpu(self.gpu_ids[found])  # CUDA stops at the first missing GPU.
        if self.engine == "gpu" and not found:
            raise NoGpuError(
                "--engine=gpu, but the framework finds no GPU.",
                "Check the driver and CUDA_VISIBLE_DEVICES, or use --engine=cpu.",
            )


def show_only(gpu_ids: tuple[int, ...]) -> None:
    """Hides all other GPUs. The ids count within those that were visible to begin with."""
    # The environment keeps the first list, so that ranks and later runs choose from it too.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "all")
    visible = os.environ.setdefault(VISIBLE_AT_FIRST, visible)
    chosen = list(map(str, gpu_ids))
    if visible != "all":
        names = [name for name in visible.split(",") if name]
        if missing := [gpu_id for gpu_id in gpu_ids if gpu_id >= len(names)]:
            raise _no_such_gpu(missing[0])
        chosen = [names[gpu_id] for gpu_id in gpu_ids]
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(chosen)


def _no_such_gpu(gpu_id: int) -> InputError:
    return NoGpuError(
        f"GPU {gpu_id} is not there.",
        "--gpu_ids and --num_gpus count from 0 among the GPUs that nvidia-smi lists, or among "
        "those of CUDA_VISIBLE_DEVICES if that is set.",
    )


def hold_jax_on_cpu() -> None:
    os.environ.setdefault(_JAX_PLATFORMS_AT_FIRST, os.environ.get("JAX_PLATFORMS", ""))
    os.environ["JAX_PLATFORMS"] = "cpu"


def release_jax(variables: MutableMapping[str, str]) -> bool:
    """Undoes `hold_jax_on_cpu`, so that a later JAX run can use GPUs. Returns whether it did."""
    if (at_first := variables.pop(_JAX_PLATFORMS_AT_FIRST, None)) is not None:
        variables["JAX_PLATFORMS"] = at_first
    return at_first is not None


def unlaunched_environment() -> dict[str, str]:
    """Our environment, for a child that must not take itself for a rank of our job."""
    ours = ("LOCAL_RANK", "RANK", "WORLD_SIZE", "SLURM_STEP_NUM_TASKS", VISIBLE_AT_FIRST)
    variables = {name: text for name, text in os.environ.items() if name not in ours}
    release_jax(variables)
    return variables


def is_launched() -> bool:
    return "LOCAL_RANK" in os.environ


def launched_rank() -> int:
    """This process's rank among all hosts, as the launcher gave it."""
    return int(os.environ.get("RANK", 0)) if is_launched() else 0


def launched_world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if is_launched() else 1


def slurm_variables() -> dict[str, str]:
    """The variables that torchrun would set, if this is one of several tasks of `srun`."""
    # A batch script and an interactive shell have task numbers too, but run alone.
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    if tasks == 1 or is_launched() or "SLURM_PTY_PORT" in os.environ:
        return {}
    hosts = int(os.environ["SLURM_STEP_NUM_NODES"])
    # The list looks like gpu[03-05,9],cpu1.
    first_host = re.sub(r"\[(\d+)[^\]]*\]", r"\1", os.environ["SLURM_STEP_NODELIST"]).split(",")[0]
    step = 97 * int(os.environ["SLURM_JOB_ID"]) + int(os.environ["SLURM_STEP_ID"])
    sees_own_gpus_only = "SLURM_GPUS_PER_TASK" in os.environ
    return {
        "RANK": os.environ["SLURM_PROCID"],
        "WORLD_SIZE": str(tasks),
        "LOCAL_RANK": "0" if sees_own_gpus_only else os.environ["SLURM_LOCALID"],
        "LOCAL_WORLD_SIZE": "1" if sees_own_gpus_only else str(-(-tasks // hosts)),
        "MASTER_ADDR": LOOPBACK if hosts == 1 else first_host,
        "MASTER_PORT": str(_FIRST_SLURM_PORT + 2 * step % _SLURM_PORTS),
    }
