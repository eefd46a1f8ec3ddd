"""What a tuned comparison adds to `scores.json`."""

from typing import Any

from algoperf.scoring import outputs
from algoperf.scoring.tuned import sentences
from algoperf.scoring.tuned.findings import Entry, Findings
from algoperf.scoring.tuned.paired import Speedup


def as_json(findings: Findings, under_the_rules: dict[str, Any]) -> dict[str, Any]:
    entries = {entry.name: entry for entry in findings.entries}
    content = under_the_rules | {
        "tuning_ruleset": findings.manifest.tuning_ruleset,
        "margin": findings.margin,
        "command": findings.command,
        "notes": list(sentences.notes(findings)),
        "submissions": [
            _submission(findings, entries[standing["name"]], standing)
            for standing in under_the_rules["submissions"]
        ],
    }
    return outputs.plain(content)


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
