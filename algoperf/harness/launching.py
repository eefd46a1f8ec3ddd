"""Which worker processes a run needs, where no launcher has started them."""

import os

from algoperf import engines
from algoperf.engines import placement
from algoperf.errors import InputError
from algoperf.harness.settings import RunSettings
from algoperf.processes.launcher import Job, end_with_launcher
from algoperf.processes.system import ranks_on_this_host

_USUAL_PORT = 29_500


def job_to_start(settings: RunSettings) -> Job | None:
    """None if this process is to train. If it is a task of `srun`, it learns its rank here."""
    slurm, port = placement.slurm_variables(), settings.master_port
    meeting = {"MASTER_ADDR": settings.master_addr, "MASTER_PORT": port and str(port)}
    meeting = {name: os.environ.get(name) or given for name, given in meeting.items()}
    known = slurm | {name: value for name, value in meeting.items() if value}
    is_many = bool(slurm or placement.is_launched() or settings.nproc or settings.nnodes > 1)
    if is_many and settings.engine in ("dp", "xla"):
        raise InputError(f"--engine={settings.engine} runs in one process. Drop it, or start one.")
    if slurm and not settings.nproc:
        os.environ.update(known)
    if placement.is_launched():
        _join(settings)
        return None
    asked = settings.framework, settings.engine, len(settings.chosen_gpus or ()), settings.nnodes
    if not (workers := settings.nproc or engines.workers_a_host(*asked)):
        return None
    hosts, host_rank = settings.nnodes, settings.node_rank or 0
    if slurm:
        hosts, host_rank = int(slurm["WORLD_SIZE"]), int(slurm["RANK"])
    if hosts > 1 and "MASTER_ADDR" not in known:
        raise InputError("--nnodes needs --master_addr, the address of the host with rank 0.")
    port = int(known.get("MASTER_PORT") or (_USUAL_PORT if hosts > 1 else placement.free_port()))
    address = known.get("MASTER_ADDR", placement.LOOPBACK)
    timeout = settings.dist_timeout_sec
    return Job(settings.framework, workers, hosts, host_rank, address, port, timeout)


def _join(settings: RunSettings) -> None:
    on_host = ranks_on_this_host()
    if settings.nproc not in (None, on_host):
        raise InputError(f"The launcher started {on_host} workers here. Drop --nproc.")
    end_with_launcher()
