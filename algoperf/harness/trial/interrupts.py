"""Signals: a request to stop at the next safe point, and an alarm against hangs."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any


class Interrupted(SystemExit):
    """The run stopped on a signal, and saved what it had."""

    def __init__(self, signal_number: int) -> None:
        self.status = 128 + signal_number
        super().__init__(self.status)


class Interrupts:
    def __init__(self) -> None:
        self.received = 0
        self._installed = False
        self._timeout = 0.0

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Python allows handlers on the main thread only; on others this does nothing."""
        self._installed = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGTERM, signal.SIGINT, signal.SIGALRM) if self._installed else ()
        previous: dict[int, Any] = {n: signal.signal(n, self._handle) for n in numbers}
        try:
            yield
        finally:
            self.set_alarm(0)
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def set_alarm(self, seconds: float) -> None:
        """Raises TimeoutError unless called again within that time. 0 turns it off."""
        if self._installed and (seconds or self._timeout):
            self._timeout = seconds
            signal.setitimer(signal.ITIMER_REAL, seconds)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGALRM:
            raise TimeoutError(f"The trial seems to hang: no progress for {self._timeout:g} s")
        if number == signal.SIGINT == self.received:
            raise KeyboardInterrupt
        self.received = number
