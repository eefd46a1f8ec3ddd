"""Divides this machine's cores and GPUs among the trials that run at the same time."""

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from algoperf.engines import gpus as host_gpus
from algoperf.errors import InputError
from algoperf.processes.system import usable_cores

USE_THE_CPU = "To train on the CPU, add --gpus_per_trial=0."


class Share(NamedTuple):
    cores: tuple[int, ...]
    gpus: tuple[str, ...]


def describe(cores: int, gpus: int) -> str:
    """Says what a trial runs on, as in "2 cores"."""
    unit, number = ("GPU", gpus) if gpus else ("core", cores)
    return f"{number} {unit}{'s' * (number > 1)}"


def shares(jobs: int, gpus_per_trial: int | None) -> list[Share]:
    cores, gpus = _cores(), host_gpus.visible()
    if gpus_per_trial is None:
        if not gpus and host_gpus.are_present():
            raise InputError(f"This host has GPUs. {host_gpus.why_unlisted()} {USE_THE_CPU}")
        gpus_per_trial = min(len(gpus), 1)
    if jobs > len(cores):
        raise InputError(f"--jobs={jobs} needs a core for each, but there are {len(cores)}.")
    if jobs * gpus_per_trial > len(gpus):
        raise InputError(
            f"{jobs * gpus_per_trial} GPUs are needed, but nvidia-smi and CUDA_VISIBLE_DEVICES "
            f"give {len(gpus)}. Lower --jobs or --gpus_per_trial."
        )

    def part(items: list[Any], size: int, job: int) -> tuple[Any, ...]:
        return tuple(items[job * size : (job + 1) * size])

    return [
        Share(part(cores, len(cores) // jobs, job), part(gpus, gpus_per_trial, job))
        for job in range(jobs)
    ]


def _cores() -> list[int]:
    """Lists the threads of a physical core together, so that two trials do not share one."""
    if sys.platform != "linux":
        return list(range(usable_cores()))

    def siblings(core: int) -> str:
        path = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings")
        return path.read_text() if path.exists() else ""

    return sorted(sorted(os.sched_getaffinity(0)), key=siblings)
