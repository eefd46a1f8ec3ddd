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
    """How much lower the log cost may be between the chosen rate and the next one tried."""
    error: float | None
    """How far, in log cost, the search may have been misled by using only one seed."""
    trials: list[TuningTrial]

    @property
    def rate_trials(self) -> list[TuningTrial]:
        """The trials that differ from the first in nothing but the learning rate."""

        def rest(trial: TuningTrial) -> dict[str, Any]:
            return trial.hyperparameters | dict.fromkeys(RATE_NAMES)

        return [trial for trial in self.trials if rest(trial) == rest(self.trials[0])]

    @property
    def rates(self) -> list[float]:
        return sorted(filter(None, (rate_of(trial.hyperparameters) for trial in self.trials)))

    @property
    def near_best_rates(self) -> list[float]:
        costs = {
            rate_of(trial.hyperparameters): trial.examples_to_target for trial in self.rate_trials
        }
        hits = {rate: cost for rate, cost in costs.items() if rate and cost}
        return sorted(rate for rate in hits if hits[rate] <= (1 + NEAR_BEST) * min(hits.values()))

    @property
    def rate_interval(self) -> tuple[float, float] | None:
        """The nearest rates on each side that were not near the best, or else the last tried."""
        if not (chosen := rate_of(self.chosen)) or len(rates := self.rates) < 2:
            return None
        good = [chosen, *self.near_best_rates]
        below = max((rate for rate in rates if rate < min(good)), default=rates[0])
        return below, min((rate for rate in rates if rate > max(good)), default=rates[-1])


def rate_of(hyperparameters: Mapping[str, Any]) -> float | None:
    rates = map(hyperparameters.get, RATE_NAMES)
    return next((rate for rate in rates if isinstance(rate, int | float) and rate > 0), None)


def write(folder: Path, records: Mapping[str, TuningRecord]) -> None:
    workloads = {name: dataclasses.asdict(record) for name, record in records.items()}
    versioned.write(folder / TUNING, FORMAT_VERSION, {"workloads": workloads})


def read(folder: Path) -> dict[str, TuningRecord]:
    def record(status: str, trials: list[dict[str, Any]], **rest: Any) -> TuningRecord:
        return TuningRecord(Status(status), trials=[TuningTrial(**item) for item in trials], **rest)

    def by_workload(workloads: dict[str, Any]) -> dict[str, TuningRecord]:
        return {name: record(**fields) for name, fields in workloads.items()}

    return versioned.load(folder / TUNING, FORMAT_VERSION, by_workload, WRITE_IT_AGAIN) or {}
