"""What every kind of worker process needs from the operating system."""

import os
import signal
import sys
import threading
import time


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def ranks_on_this_host() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def end_with(parent: int, poll_sec: float = 1.0) -> None:
    """Kills this process once its parent is gone, as after a SIGKILL, which cannot be passed on."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(poll_sec)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
