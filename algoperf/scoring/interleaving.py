"""Whether two entries' trials took turns, so that a busy hour slowed both alike."""

import bisect
import math
import sys
from collections.abc import Mapping, Sequence
from typing import TypeAlias, TypeVar

Span: TypeAlias = tuple[float | None, float | None]
"""When a trial started and ended, in Unix time. The first release recorded neither."""

_Dated: TypeAlias = tuple[float, float]
_K = TypeVar("_K")
_LONG_AGO = (-math.inf, -sys.float_info.max)


def are_interleaved(ours: Mapping[_K, Span], theirs: Mapping[_K, Span]) -> bool:
    """Whether neither side ever led by more than a quarter of the rounds, or by more than one.

    The keys name the rounds. Where the two have none in common, they are paired in order of time.
    """
    shared = ours.keys() & theirs.keys()
    a, b = (sorted(_dated(side[key]) for key in shared or side) for side in (ours, theirs))
    rounds = min(len(a), len(b))
    a, b = a[:rounds], b[:rounds]
    return max(_lead(a, b), _lead(b, a)) <= max(1, rounds / 4)


def _dated(span: Span) -> _Dated:
    start, end = span
    return _LONG_AGO if start is None or end is None else (start, end)


def _lead(ahead: Sequence[_Dated], behind: Sequence[_Dated]) -> int:
    """The most by which the ended trials of one outnumbered the started trials of the other."""
    starts, ends = sorted(start for start, _ in behind), sorted(end for _, end in ahead)
    leads = (ended - bisect.bisect_left(starts, end) for ended, end in enumerate(ends, 1))
    return max(leads, default=0)
