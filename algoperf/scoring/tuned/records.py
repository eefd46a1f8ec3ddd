"""`tuning.json`: how an algorithm was tuned on each workload, as the report needs it."""

import dataclasses
import enum
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from algoperf.rules import RATE_NAMES
from algoperf.runlog import versioned
from algoperf.scoring.manifest import WRITE_IT_AGAIN

FORMAT_VERSION = 1
TUNING = "tuning.json"
NEAR_BEST = 0.1


class Status(enum.StrEnum):
    TUNED = "tuned"
    UNFINISHED = "tuning unfinished"
    GIVEN_SPACE = "within the given space"
    FIXED = "fixed"
    NO_RATE = "no rate to tune"
    FAILED = "a trial failed"


@dataclasses.dataclass(frozen=True)
class TuningTrial:
    hyperparameters: dict[str, Any]
    outcome: str
    examples_to_target: float | None
    value: float | None
    """The best metric by the time that the chosen trial reached the target, or else ended."""
    budgets: float


@dataclasses.dataclass(frozen=True)
class TuningRecord:
    status: Status
    chosen: dict[str, Any]
    resolution: float
    """The log cost that the gap to the next rate may hide."""
    error: float | None
    """By how much, in log cost, its one seed may have misled the search."""
    trials: list[TuningTrial]

    @property
    def rate_trials(self) -> list[TuningTrial]:
        """Those that differ from the first in nothing but the rate."""

        def rest(trial: TuningTrial) -> dict[str, Any]:
            return trial.hyperparameters | dict.fromkeys(RATE_NAMES)

        return [each for each in self.trials if rest(each) == rest(self.trials[0])]

    @property
    def rates(self) -> list[float]:
        return sorted(filter(None, (rate_of(each.hyperparameters) for each in self.trials)))

    @property
    def near_best_rates(self) -> list[float]:
        costs = {
            rate_of(each.hyperparameters): each.examples_to_target for each in self.rate_trials
        }
        hits = {rate: cost for rate, cost in costs.items() if rate and cost}
        return sorted(x for x in hits if hits[x] <= (1 + NEAR_BEST) * min(hits.values()))


def rate_of(hyperparameters: Mapping[str, Any]) -> float | None:
    rates = map(hyperparameters.get, RATE_NAMES)
    return next((each for each in rates if isinstance(each, int | float) and each > 0), None)


def write(folder: Path, records: Mapping[str, TuningRecord]) -> None:
    workloads = {name: dataclasses.asdict(record) for name, record in records.items()}
    versioned.write(folder / TUNING, FORMAT_VERSION, {"workloads": workloads})


def read(folder: Path) -> dict[str, TuningRecord]:
    def record(status: str, trials: list[dict[str, Any]], **rest: Any) -> TuningRecord:
        return TuningRecord(Status(status), trials=[TuningTrial(**each) for each in trials], **rest)

    def by_workload(workloads: dict[str, Any]) -> dict[str, TuningRecord]:
        return {name: record(**fields) for name, fields in workloads.items()}

    return versioned.load(folder / TUNING, FORMAT_VERSION, by_workload, WRITE_IT_AGAIN) or {}
