"""The addresses and ports at which ranks meet."""

import errno
import socket
import sys

from algoperf.errors import InputError

LOOPBACK = "127.0.0.1"
LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"


def require_free_port(port: int) -> None:
    if _is_busy(port):
        raise InputError(
            f"Port {port} is in use. End what listens there, or choose another with "
            "--master_port or MASTER_PORT."
        )


def free_port() -> int:
    """Finds a free port whose successor is free too, since JAX's coordinator takes that one."""
    while True:
        with socket.socket() as probe:
            probe.bind((LOOPBACK, 0))
            port = probe.getsockname()[1]
        if port < 2**16 - 1 and not _is_busy(port + 1):
            return port


def _is_busy(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("", port))
        except OSError as error:
            return error.errno == errno.EADDRINUSE
    return False
