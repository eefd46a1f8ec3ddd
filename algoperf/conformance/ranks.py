"""Starts two ranks on this machine's CPU. Not with torchrun, which JAX users may lack."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

from algoperf.conformance.compare import require

ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}

_HOST = "127.0.0.1"
_TIMEOUT_SEC = 600


def run_on_two(arguments: Sequence[str]) -> None:
    """Runs Python with those arguments. If one rank fails, the other is ended."""
    with socket.create_server((_HOST, 0)) as unused:
        port = unused.getsockname()[1]
    shared = {
        **os.environ,
        **ON_THE_CPU,
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
        "MASTER_ADDR": _HOST,
        "MASTER_PORT": str(port),
        "JAX_COORDINATOR_ADDRESS": f"{_HOST}:{port}",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    with tempfile.TemporaryFile("w+") as output, contextlib.ExitStack() as running:
        processes = []
        for rank in "01":
            environment = shared | {"RANK": rank, "LOCAL_RANK": rank}
            command = [sys.executable, *arguments]
            process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
            processes.append(running.enter_context(process))
            running.callback(process.kill)
        deadline = time.monotonic() + _TIMEOUT_SEC
        statuses: list[int | None] = [None]
        while None in statuses and not any(statuses) and time.monotonic() < deadline:
            time.sleep(0.05)
            statuses = [process.poll() for process in processes]
        running.close()
        output.seek(0)
        require(statuses == [0, 0], f"the two ranks ended with {statuses}:\n{output.read()}")
