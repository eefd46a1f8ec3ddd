"""What a tuned comparison adds to `scores.json`, and its tables and data as files."""

from pathlib import Path
from typing import Any

from algoperf.scoring import outputs
from algoperf.scoring.tuned import sentences, tables, tidy
from algoperf.scoring.tuned.findings import Entry, Findings
from algoperf.scoring.tuned.paired import Speedup


def as_json(findings: Findings, under_the_rules: dict[str, Any]) -> dict[str, Any]:
    entries = {entry.name: entry for entry in findings.entries}
    content = under_the_rules | {
        "tuning_ruleset": findings.manifest.tuning_ruleset,
        "margin": findings.margin,
        "command": findings.manifest.command,
        "notes": list(sentences.notes(findings)),
        "submissions": [
            _submission(findings, entries[standing["name"]], standing)
            for standing in under_the_rules["submissions"]
        ],
    }
    return outputs.plain(content)


def write_tables(findings: Findings, folder: Path) -> dict[str, list[tidy.Row]]:
    """Also writes the data of each figure, and returns its rows by the figure's name."""
    captions = [*sentences.captions(findings), *sentences.remarks(findings)]
    outputs.write_table(folder, "leaderboard", tables.verdicts(findings), captions)
    outputs.write_table(folder, "by_workload", tables.by_workload(findings), captions)
    sources = tidy.speedups, tidy.tuning, tidy.curves, tidy.speedups_by_target
    data = {source.__name__: list(source(findings)) for source in sources}
    for name, rows in data.items():
        outputs.write_rows(folder / f"{name}.csv", rows)
    return data


def _submission(findings: Findings, entry: Entry, standing: dict[str, Any]) -> dict[str, Any]:
    workloads = dict(standing["workloads"])
    for name, found in entry.workloads.items():
        workloads[name] = workloads[name] | _figures(entry.speedup_on(name))
        workloads[name] |= {
            "hyperparameters": found.tuning.chosen,
            "tuning": found.tuning.status,
            "tuning_trials": len(found.tuning.trials),
            "near_best_rates": found.tuning.near_best_rates,
            "budgets": found.budgets,
        }
    return (
        standing
        | _figures(entry.speedups[findings.cost])
        | {
            "speedups": {cost: found and found.value for cost, found in entry.speedups.items()},
            "verdict": entry.verdict,
            "reason": sentences.reason(findings, entry),
            "withheld": entry.withheld,
            "targets_reached": entry.targets_reached,
            "workloads": workloads,
        }
    )


def _figures(speedup: Speedup | None) -> dict[str, Any]:
    names = "speedup", "speedup_interval", "speedup_bound"
    return dict(zip(names, speedup or (None, None, None), strict=True))
