"""Starts a run's worker processes, where no launcher has."""

import contextlib
import dataclasses
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence

from algoperf import engines
from algoperf.engines import placement
from algoperf.errors import InputError
from algoperf.harness.settings import RunSettings

_USUAL_PORT = 29_500
_GRACE_AFTER_FAILURE_SEC = 20
_GRACE_AFTER_SIGNAL_SEC = 600
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_LAUNCHER = "ALGOPERF_LAUNCHER_PID"


@dataclasses.dataclass(frozen=True)
class Job:
    framework: str
    workers: int
    """On this host."""
    hosts: int
    host_rank: int
    address: str
    port: int
    timeout_sec: int | None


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
    if not (workers := _workers(settings)):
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


def _workers(settings: RunSettings) -> int | None:
    gpus = len(settings.chosen_gpus or ())
    if settings.nproc:
        return settings.nproc
    if settings.framework == "jax":  # One process drives all the GPUs of its host.
        return 1 if settings.nnodes > 1 else None
    if settings.engine == "ddp" or settings.nnodes > 1 or (gpus > 1 and settings.engine != "dp"):
        engines.select_framework("pytorch")
        import torch

        return gpus or (settings.engine != "cpu" and torch.cuda.device_count()) or 1
    return None


def _join(settings: RunSettings) -> None:
    on_host = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if settings.nproc not in (None, on_host):
        raise InputError(f"The launcher started {on_host} workers here. Drop --nproc.")
    if launcher := os.environ.pop(_LAUNCHER, None):
        end_with(int(launcher))


def end_with(parent: int) -> None:
    """Kills this process once its parent is gone, as after a SIGKILL, which cannot be passed on."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def launch(job: Job, arguments: Sequence[str]) -> int:
    """Runs Python with these arguments in each worker. Returns the exit status of the whole."""
    engines.select_framework(job.framework)
    if job.host_rank == 0:
        placement.require_free_port(job.port)
    defaults = {_LAUNCHER: str(os.getpid())}
    if job.workers > 1:
        defaults["OMP_NUM_THREADS"] = str(max(1, usable_cores() // job.workers))
    if job.address == placement.LOOPBACK:  # Otherwise gloo looks up the host's name.
        defaults["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with _process_state_kept():
        os.environ.update(defaults | dict(os.environ))
        # A JAX installation has no PyTorch, and so not its launcher.
        start = _with_pytorch if job.framework == "pytorch" else _plainly
        return start(job, ["-u", *arguments])


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextlib.contextmanager
def _process_state_kept() -> Iterator[None]:
    variables = dict(os.environ)
    handlers = {number: signal.getsignal(number) for number in (*_SIGNALS, signal.SIGQUIT)}
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(variables)
        for number, handler in handlers.items():
            if handler is not None and signal.getsignal(number) is not handler:
                signal.signal(number, handler)


def _with_pytorch(job: Job, arguments: Sequence[str]) -> int:
    from torch.distributed import DistError
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    # The workers have said what went wrong. The launcher would bury that under its own report.
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("torch.distributed.elastic."):
            logging.getLogger(name).setLevel(logging.CRITICAL)
    config = LaunchConfig(
        min_nodes=job.hosts,
        max_nodes=job.hosts,
        nproc_per_node=job.workers,
        run_id="algoperf",
        rdzv_backend="static",
        rdzv_endpoint=f"{job.address}:{job.port}",
        rdzv_configs={"rank": job.host_rank},
        rdzv_timeout=job.timeout_sec or -1,
        local_addr=job.address if job.address == placement.LOOPBACK else None,
        max_restarts=0,
        shutdown_timeout=_GRACE_AFTER_SIGNAL_SEC,
    )
    try:
        elastic_launch(config, sys.executable)(*arguments)
    except ChildFailedError as error:
        return _status({rank: failure.exitcode for rank, failure in error.failures.items()})
    except SignalException as error:
        return 128 + error.sigval
    except DistError as error:
        raise InputError(
            f"The {job.hosts} hosts did not meet at {job.address}:{job.port}. Start the command on "
            f"each, with its own --node_rank. PyTorch says: {str(error).splitlines()[0]}"
        ) from None
    return 0


def _plainly(job: Job, arguments: Sequence[str]) -> int:
    def start(local_rank: int, rank: int) -> subprocess.Popen[bytes]:
        variables = {
            "RANK": rank,
            "WORLD_SIZE": job.hosts * job.workers,
            "LOCAL_RANK": local_rank,
            "LOCAL_WORLD_SIZE": job.workers,
            "MASTER_ADDR": job.address,
            "MASTER_PORT": job.port,
        }
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        # In a session of its own, or it would get a Ctrl-C twice.
        command = [sys.executable, *arguments]
        return subprocess.Popen(command, env=environment, start_new_session=True)

    def send(number: int, *_: object) -> None:
        for worker in workers.values():
            worker.send_signal(number)

    ranks = range(job.host_rank * job.workers, (job.host_rank + 1) * job.workers)
    workers = {rank: start(local_rank, rank) for local_rank, rank in enumerate(ranks)}
    for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
        signal.signal(number, send)
    while None in (codes := [worker.poll() for worker in workers.values()]) and not any(codes):
        time.sleep(0.1)
    failures = {rank: code for rank, code in zip(ranks, codes, strict=True) if code}
    deadline = time.monotonic() + (0 if 2 in failures.values() else _GRACE_AFTER_FAILURE_SEC)
    for worker in workers.values():
        with contextlib.suppress(subprocess.TimeoutExpired):
            worker.wait(max(0, deadline - time.monotonic()))
        worker.kill()
        worker.wait()
    return _status(failures)


def _status(failures: dict[int, int]) -> int:
    """From the exit codes of the ranks that ended first."""
    for rank, code in failures.items():
        if code < 0 and -code not in _SIGNALS:
            print(
                f"Error: Rank {rank} was ended by {signal.Signals(-code).name}. To go on, run "
                "again with --resume_last_run.",
                file=sys.stderr,
            )
            return 1
    return next((code for code in failures.values() if code > 0), 1 if failures else 0)
