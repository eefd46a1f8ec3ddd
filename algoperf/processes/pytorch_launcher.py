"""PyTorch's own launcher, as torchrun uses it."""

import logging
import sys
from collections.abc import Sequence

from torch.distributed import DistError
from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from algoperf.engines import placement
from algoperf.errors import InputError
from algoperf.processes.launcher import GRACE_AFTER_SIGNAL_SEC, Job

# Older ones kill their workers 30 s after a signal, however large the checkpoint.
WAITS_FOR_CHECKPOINTS = hasattr(LaunchConfig, "shutdown_timeout")


def run_workers(job: Job, arguments: Sequence[str]) -> dict[int, int]:
    """The exit codes of the ranks that failed first."""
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
        shutdown_timeout=GRACE_AFTER_SIGNAL_SEC,
    )
    try:
        elastic_launch(config, sys.executable)(*arguments)
    except ChildFailedError as error:
        return {rank: failure.exitcode for rank, failure in error.failures.items()}
    except SignalException as error:
        return {0: 128 + error.sigval}
    except DistError as error:
        raise InputError(
            f"The {job.hosts} hosts did not meet at {job.address}:{job.port}. Start the command on "
            f"each, with its own --node_rank. PyTorch says: {str(error).splitlines()[0]}"
        ) from None
    return {}
