"""What every kind of worker process needs from the operating system."""

import functools
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence

_FEWEST_CORES_A_RANK = 4


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def ranks_on_this_host() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def cores_for_this_rank() -> int:
    """This rank's share of the cores. It is at least a few, as a scheduler may have split them."""
    cores = usable_cores()
    return max(cores // ranks_on_this_host(), min(cores, _FEWEST_CORES_A_RANK))


def start_python(
    arguments: Sequence[str], environment: Mapping[str, str], stdin: int | None = None
) -> subprocess.Popen[bytes]:
    """Starts a Python that finds the same modules as this one, and gets no Ctrl-C of its own."""
    search_path = os.pathsep.join(map(os.path.abspath, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-u", *arguments],  # -P keeps the working folder off the path.
        env={**environment, "PYTHONPATH": search_path},
        stdin=stdin,
        start_new_session=True,
    )


@functools.cache
def end_with(parent: int, poll_sec: float = 1.0) -> None:
    """Kills this process once its parent is gone, since a parent cannot pass a SIGKILL on."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(poll_sec)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
