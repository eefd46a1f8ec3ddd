"""Adds up the wall time of named actions."""

import collections
import contextlib
import time
from collections.abc import Iterator

__all__ = ["PassThroughProfiler", "Profiler"]


class Profiler:
    """Times actions on the host. Device work that is still pending is not waited for."""

    def __init__(self, local_rank: int | None = None) -> None:
        self._local_rank = local_rank or 0
        self._created = time.perf_counter()
        self._started: dict[str, float] = {}
        self._seconds: dict[str, float] = collections.defaultdict(float)
        self._calls: dict[str, int] = collections.defaultdict(int)

    @property
    def local_rank(self) -> int:
        return self._local_rank

    def set_local_rank(self, local_rank: int) -> None:
        self._local_rank = local_rank

    def start(self, action_name: str) -> None:
        if action_name in self._started:
            raise ValueError(f"{action_name!r} has already been started")
        self._started[action_name] = time.perf_counter()

    def stop(self, action_name: str) -> None:
        if action_name not in self._started:
            raise ValueError(f"{action_name!r} has not been started")
        self._seconds[action_name] += time.perf_counter() - self._started.pop(action_name)
        self._calls[action_name] += 1

    @contextlib.contextmanager
    def profile(self, action_name: str) -> Iterator[str]:
        self.start(action_name)
        try:
            yield action_name
        finally:
            self.stop(action_name)

    def summary(self) -> str:
        """A table of the actions, the costliest first."""
        lifetime = time.perf_counter() - self._created
        width = max(len(name) for name in ["Action", *self._seconds])
        lines = [
            f"{'Action':{width}} {'Calls':>10} {'Mean (s)':>12} {'Total (s)':>12} {'Share':>7}"
        ]
        for name, seconds in sorted(self._seconds.items(), key=lambda item: -item[1]):
            calls = self._calls[name]
            lines.append(
                f"{name:{width}} {calls:10d} {seconds / calls:12.6f} {seconds:12.3f} "
                f"{seconds / lifetime:7.1%}"
            )
        return "\n".join(lines)


class PassThroughProfiler(Profiler):
    """Has a profiler's methods, and records nothing."""

    def start(self, action_name: str) -> None:
        pass

    def stop(self, action_name: str) -> None:
        pass

    def summary(self) -> str:
        return ""
