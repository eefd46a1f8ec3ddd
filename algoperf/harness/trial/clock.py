"""The submission's clock: a stopwatch whose reading all ranks agree on."""

import math
from collections.abc import Callable

from algoperf.engines.base import Engine
from algoperf.harness.trial.interrupts import Interrupts

_LONGEST_PERIOD_SEC = 0.5


class Clock:
    """Shows the time of the slowest rank, as of the last exchange between the ranks.

    A collective on every step would cost as much as a small step. So the ranks work out, from
    figures that they share, after how many steps to meet again: sooner as a deadline nears, so as
    to miss it by at most `tolerance`. Only durations cross ranks, because hosts' clocks differ.
    """

    def __init__(
        self,
        engine: Engine,
        interrupts: Interrupts,
        now: Callable[[], float],
        tolerance: float,
        elapsed: float = 0.0,
    ) -> None:
        self.elapsed = elapsed
        self.stop_signal = 0
        """The signal that any rank had received by the last exchange."""
        self._engine = engine
        self._interrupts = interrupts
        self._now = now
        self._tolerance = tolerance
        self._deadline = math.inf
        self._step_time = math.inf
        self._stride = 1
        self._steps_left = 1
        self._origin = 0.0

    def start(self, deadline: float) -> None:
        self._deadline = deadline
        # Neither earlier device work nor a rank that is still writing files may be charged.
        self._engine.wait()
        self._exchange(self.elapsed)
        self._plan_the_next_exchange()
        self._origin = self._now() - self.elapsed

    def tick(self) -> None:
        """Call after each step. It never waits for the device."""
        self._steps_left -= 1
        if self._steps_left:
            return
        before = self.elapsed
        self._exchange(self._now() - self._origin)
        if self._engine.world_size > 1:
            self._step_time = max(self.elapsed - before, 1e-9) / self._stride
            self._plan_the_next_exchange()
        else:
            self._steps_left = 1

    def stop(self) -> None:
        """Charges the work that is still pending on the device."""
        self._engine.wait()
        self._exchange(self._now() - self._origin)

    def _plan_the_next_exchange(self) -> None:
        # Half of the time left allows for steps that slow down.
        period = min(max(self._deadline - self.elapsed, self._tolerance) / 2, _LONGEST_PERIOD_SEC)
        # Growing slowly keeps a few quick steps from postponing the next exchange.
        self._stride = max(1, min(2 * self._stride, int(period / self._step_time)))
        self._steps_left = self._stride

    def _exchange(self, seconds: float) -> None:
        self.elapsed, signal = self._engine.maximum((seconds, self._interrupts.received))
        self.stop_signal = int(signal)
