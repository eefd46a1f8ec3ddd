"""Decides from a run's flags, and from what torchrun or srun has set, which ranks to start."""

import os

from algoperf import engines
from algoperf.engines import placement
from algoperf.errors import InputError
from algoperf.harness.settings import RunSettings
from algoperf.processes.launcher import Job, end_with_launcher
from algoperf.processes.ports import LOOPBACK
from algoperf.processes.system import ranks_on_this_host

_USUAL_PORT = 29_500


def job_to_start(settings: RunSettings) -> Job | None:
    """Returns None if this process is to train. A task of `srun` learns its rank here."""
    slurm, port = placement.slurm_variables(), settings.master_port
    meeting = {"MASTER_ADDR": settings.master_addr, "MASTER_PORT": port and str(port)}
    meeting = {name: os.environ.get(name) or given for name, given in meeting.items()}
    known = slurm | {name: value for name, value in meeting.items() if value}
    is_many = bool(slurm or placement.is_launched() or settings.nproc or settings.nnodes > 1)
    if is_many and settings.engine in ("dp", "xla"):
        raise InputError(
            f"--engine={settings.engine} runs in one process. Drop the flag, or start only one."
        )
    if slurm and not settings.nproc:
        os.environ.update(known)
    if placement.is_launched():
        if settings.nproc not in (None, on_host := ranks_on_this_host()):
            raise InputError(f"The launcher started {on_host} workers here. Drop --nproc.")
        end_with_launcher()
        return None
    asked = settings.framework, settings.engine, len(settings.chosen_gpus or ()), settings.nnodes
    if not (workers := settings.nproc or engines.workers_a_host(*asked)):
        return None
    hosts, host_rank = settings.nnodes, settings.node_rank or 0
    if slurm:
        hosts, host_rank = int(slurm["WORLD_SIZE"]), int(slurm["RANK"])
    if hosts > 1 and "MASTER_ADDR" not in known:
        raise InputError("--nnodes needs --master_addr, the address of the host with rank 0.")
    engines.select_framework(settings.framework)
    port = int(known.get("MASTER_PORT", _USUAL_PORT if hosts > 1 else 0)) or None
    return Job(workers, hosts, host_rank, known.get("MASTER_ADDR", LOOPBACK), port)
