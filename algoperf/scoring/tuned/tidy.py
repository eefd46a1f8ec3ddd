"""The data behind each figure, with a row for each observation."""

from collections.abc import Iterator
from typing import Any, TypeAlias

from algoperf.scoring.tuned.findings import Findings
from algoperf.scoring.tuned.paired import Speedup
from algoperf.scoring.tuned.records import rate_of

Row: TypeAlias = dict[str, Any]
OVERALL = "all workloads"


def tables(findings: Findings) -> dict[str, list[Row]]:
    """The rows of each figure, by the name of its CSV file."""
    sources = speedups, tuning, curves, speedups_by_target
    return {source.__name__: list(source(findings)) for source in sources}


def speedups(findings: Findings) -> Iterator[Row]:
    for entry in findings.rivals:
        found = {OVERALL: entry.speedups[findings.cost]}
        found |= {name: entry.speedup_on(name) for name in findings.pool.workloads}
        for name, speedup in found.items():
            row = _key(entry.name, name) | {"cost": findings.cost} | figures(speedup)
            yield row | {"verdict": str(entry.verdict) if name == OVERALL else None}


def speedups_by_target(findings: Findings) -> Iterator[Row]:
    for entry in findings.rivals:
        for name, workload in findings.pool.workloads.items():
            for target, speedup in findings.by_target(entry.name, name):
                facts = {"metric": workload.target.metric, "target": target, "cost": findings.cost}
                yield _key(entry.name, name) | facts | figures(speedup)


def tuning(findings: Findings) -> Iterator[Row]:
    for entry in findings.entries:
        for name, found in entry.workloads.items():
            for number, trial in enumerate(found.tuning.trials, 1):
                yield _key(entry.name, name) | {
                    "trial": number,
                    "learning_rate": rate_of(trial.hyperparameters),
                    "metric": findings.pool.workloads[name].target.metric,
                    "value": trial.value,
                    "examples_to_target": trial.examples_to_target,
                    "outcome": trial.outcome,
                    "budgets": trial.budgets,
                    "chosen": trial.hyperparameters == found.tuning.chosen,
                    "varies_only_the_rate": trial in found.tuning.rate_trials,
                    **{f"hparams.{key}": value for key, value in trial.hyperparameters.items()},
                }


def curves(findings: Findings) -> Iterator[Row]:
    for entry in findings.entries:
        for name, found in entry.workloads.items():
            for study, trial in found.trials.items():
                curve = trial.curve
                for row, value in enumerate(curve.values):
                    yield _key(entry.name, name) | {
                        "study": study,
                        "seed": trial.seed and int(trial.seed),
                        "steps": int(curve.steps[row]),
                        "examples": int(curve.model_examples[row]),
                        "seconds": curve.seconds[row],
                        "metric": findings.pool.workloads[name].target.metric,
                        "value": value,
                    }


def _key(submission: str, workload: str) -> Row:
    return {"submission": submission, "workload": workload}


def figures(speedup: Speedup | None) -> Row:
    value, interval, bound = speedup or (None, None, None)
    low, high = interval or (None, None)
    return {"speedup": value, "low": low, "high": high, "bound": bound and str(bound)}
