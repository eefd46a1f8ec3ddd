"""A tuned comparison's tables, for the terminal, the report, Markdown and LaTeX."""

import math

from algoperf.scoring.tables import INTERVAL, Table, amount
from algoperf.scoring.tuned import sentences
from algoperf.scoring.tuned.findings import Findings, OnWorkload
from algoperf.scoring.tuned.records import TuningRecord, rate_of


def verdicts(findings: Findings) -> Table:
    cost, total = findings.cost, len(findings.pool.workloads)
    beside = "examples" if cost == "seconds" else "seconds"
    headings = ["Algorithm", f"Speed-up in {cost}", INTERVAL, f"In {beside}"]
    rows = [
        [
            entry.name,
            sentences.figure(entry.speedups[cost]),
            sentences.interval(entry.speedups[cost]),
            sentences.figure(entry.speedups[beside]),
            f"{entry.targets_reached} of {total}",
            str(entry.verdict),
        ]
        for entry in findings.entries
    ]
    return Table([*headings, "Targets reached", "Verdict"], rows, left=(0, 5))


def by_workload(findings: Findings) -> Table:
    rows = [
        [
            name,
            entry.name,
            "-" if entry is findings.baseline else sentences.figure(entry.speedup_on(name)),
            sentences.interval(entry.speedup_on(name)),
            _typical(found),
            f"{sum(map(math.isfinite, found.runs.costs))} of {len(found.runs.costs)}",
        ]
        for name in findings.pool.workloads
        for entry in findings.entries
        if (found := entry.workloads.get(name))
    ]
    headings = ["Workload", "Algorithm", "Speed-up", INTERVAL, findings.cost.title()]
    return Table([*headings, "Seeds at target"], rows, left=(0, 1))


def rates(findings: Findings, workload: str) -> Table:
    rows = [
        [
            entry.name,
            _rates([rate_of(found.tuning.chosen)]),
            *_ranges(found.tuning),
            found.tuning.status,
        ]
        for entry in findings.entries
        if (found := entry.workloads.get(workload))
    ]
    headings = ["Algorithm", "Chosen rate", "Near-best rates", "Width", "Rates tried", "Tuning"]
    return Table(headings, rows, left=(0, 5))


def settings(findings: Findings) -> Table:
    rows = [
        [
            name,
            entry.name,
            ", ".join(f"{k}={v}" for k, v in found.tuning.chosen.items() if v is not None) or "-",
            str(len(found.tuning.trials)),
            f"{sum(trial.budgets for trial in found.tuning.trials):.1f}",
            f"{found.budgets:.1f}",
        ]
        for name in findings.pool.workloads
        for entry in findings.entries
        if (found := entry.workloads.get(name))
    ]
    headings = ["Workload", "Algorithm", "Hyperparameters", "Tuning trials"]
    return Table([*headings, "Budgets for tuning", "Budgets in all"], rows, left=(0, 1, 2))


def _typical(found: OnWorkload) -> str:
    if found.is_incomplete:
        return "incomplete"
    if not found.runs.costs:
        return "-"
    return "miss" if found.runs.misses else amount(found.runs.typical)


def _ranges(tuning: TuningRecord) -> list[str]:
    near = tuning.near_best_rates
    width = f"{max(near) / min(near):.1f}\N{MULTIPLICATION SIGN}" if len(near) > 1 else "-"
    return [_rates([*near]), width, _rates([*tuning.rates])]


def _rates(rates: list[float | None]) -> str:
    known = sorted(filter(None, rates))
    return " to ".join(dict.fromkeys(f"{rate:.3g}" for rate in known[:1] + known[-1:])) or "-"
