"""What the rungs of a trend show together. docs/reference/trends.md has the method."""

import enum
from typing import NamedTuple

from algoperf.scoring.evidence import Verdict
from algoperf.scoring.tuned import paired
from algoperf.scoring.tuned.findings import Entry, Findings
from algoperf.scoring.tuned.paired import Speedup
from algoperf.scoring.tuned.records import Status
from algoperf.scoring.tuned.tidy import OVERALL

# Up to about four passes, repeated data is nearly as good as new (Muennighoff et al., 2023).
MOST_EPOCHS = 4
# A gain is said to hold only if the last speed-up is surely this share of the first, or more.
_LEAST_KEPT = 0.75


class Direction(enum.StrEnum):
    GROWS = "grows"
    HOLDS = "holds"
    FADES = "fades"
    LOSES_GROUND = "loses ground"
    GAINS_GROUND = "gains ground"
    NO_GAIN = "no gain"
    UNKNOWN = "not enough evidence"


class RungResult(NamedTuple):
    factor: float
    folder: str
    findings: Findings
    sizes: dict[str, str]
    """For each workload, its place on the axis in words."""
    epochs: dict[str, float]
    """For each workload whose data has a known size, how often its budget passes over it."""
    target_problems: dict[str, str]

    def entry(self, name: str) -> Entry:
        return next(entry for entry in self.findings.entries if entry.name == name)


class Course(NamedTuple):
    """One algorithm's speed-ups along the axis, on one workload or on all."""

    algorithm: str
    workload: str
    speedups: list[Speedup | None]
    change: Speedup | None
    """The last rung's speed-up over the first one's."""
    direction: Direction
    left_out: list[str]
    """The workloads that are not in the mean, because some rung has no speed-up on them."""
    obstacle: str
    """Why the figures cannot be trusted yet, if they cannot."""


class Trend:
    def __init__(self, axis: str, rungs: list[RungResult]) -> None:
        self.axis, self.rungs = axis, rungs
        self.first = first = rungs[0].findings
        self.workloads = list(first.pool.workloads)
        self.groups = [OVERALL, *self.workloads] if len(self.workloads) > 1 else self.workloads
        self.courses = [
            self._course(entry.name, group) for entry in first.rivals for group in self.groups
        ]

    def _course(self, name: str, group: str) -> Course:
        entries = [rung.entry(name) for rung in self.rungs]
        workloads, left_out = [group], []
        if group == OVERALL:  # Every rung's mean must cover the same workloads.
            workloads = [w for w in self.workloads if all(e.contrasts.get(w) for e in entries)]
            left_out = [workload for workload in self.workloads if workload not in workloads]
        contrasts = [list(filter(None, map(entry.contrasts.get, workloads))) for entry in entries]
        speedups = list(map(paired.speedup, contrasts))
        first, last = contrasts[0], contrasts[-1]
        change = paired.ratio(first, last) if first and last else None
        obstacle = self._obstacle(name)
        direction = Direction.UNKNOWN if obstacle else direction_of(speedups, change)
        return Course(name, group, speedups, change, direction, left_out, obstacle)

    def _obstacle(self, name: str) -> str:
        for rung in self.rungs:
            entry, cost = rung.entry(name), rung.findings.cost
            if cost in entry.withheld:
                return f"on rung {rung.folder}, {entry.withheld[cost]}"
            for side in (entry, rung.findings.baseline):
                if side.with_status(Status.UNFINISHED):
                    return f"the tuning of {side.name} is unfinished on rung {rung.folder}"
        return ""


def direction_of(speedups: list[Speedup | None], change: Speedup | None) -> Direction:
    """A gain holds if every rung shows it, and the interval rules out a large fall."""
    if not (change and change.interval):
        return Direction.UNKNOWN
    is_ahead = [paired.verdict(speedup, margin=0) == Verdict.FASTER for speedup in speedups]
    low, high = change.interval
    if low > 1:
        return Direction.GROWS if is_ahead[-1] else Direction.GAINS_GROUND
    if high < 1:
        return Direction.FADES if is_ahead[0] else Direction.LOSES_GROUND
    if all(is_ahead) and low >= _LEAST_KEPT:
        return Direction.HOLDS
    return Direction.UNKNOWN if any(is_ahead) else Direction.NO_GAIN
