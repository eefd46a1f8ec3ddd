"""The files that scripts and papers read: CSV, JSON, Markdown and LaTeX."""

import csv
import dataclasses
import io
import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from algoperf import files
from algoperf.runlog.layout import printable
from algoperf.scoring import official, published, tables
from algoperf.scoring.logs import Trial
from algoperf.scoring.pool import Pool
from algoperf.scoring.results import Results, Standing
from algoperf.scoring.tuned import break_even, sentences, tidy
from algoperf.scoring.tuned import tables as tuned_tables
from algoperf.scoring.tuned.findings import Findings
from algoperf.scoring.tuned.paired import Speedup
from algoperf.version import __version__

FORMAT_VERSION = 1
_FORMULA_STARTS = ("=", "+", "-", "@")


def write_scores(results: Results, findings: Findings | None, folder: Path) -> None:
    content = as_json(results, findings)
    files.write_json(folder / "scores.json", content)
    verdicts = [_verdict(entry, results.cost) for entry in content["submissions"]]
    write_rows(folder / "verdicts.csv", verdicts)
    standings, workloads = results.submissions, results.pool.workloads
    _write_csv(folder / "scores.csv", ["score"], ([entry.name, entry.score] for entry in standings))
    _write_csv(
        folder / "time_to_targets.csv",
        workloads,
        ([entry.name, *(entry.workloads[name].time for name in workloads)] for entry in standings),
    )
    _write_csv(
        folder / "performance_profile_score.csv",
        official.TAUS.tolist(),
        ([entry.name, *results.profile(entry.name)] for entry in standings),
    )
    for name in results.pool.studies:
        unfinished = {
            id(trial) for cell in results.grid[name].values() for trial in cell.unfinished
        }
        trials = results.pool.trials_of(name)
        rows = [_summary(results.pool, trial, id(trial) in unfinished) for trial in trials]
        write_rows(folder / f"{name}_summary.csv", rows)


def write_tables(results: Results, findings: Findings | None, folder: Path) -> None:
    """For a tuned comparison, also writes the data of each figure."""
    if findings:
        captions = [*sentences.captions(findings), *tables.remarks(findings.rivals, results.cost)]
        write_table(folder, "leaderboard", tuned_tables.verdicts(findings), captions)
        write_table(folder, "by_workload", tuned_tables.by_workload(findings), captions)
        for name, rows in tidy.tables(findings).items():
            write_rows(folder / f"{name}.csv", rows)
    else:
        captions = [*tables.captions(results), *tables.remarks(results.submissions, results.cost)]
        write_table(folder, "leaderboard", tables.leaderboard(results), captions)


def write_rows(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    """The first field of each row must be its submission."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    _write_csv(path, columns[1:], (list(map(row.get, columns)) for row in rows))


def write_table(folder: Path, name: str, table: tables.Table, captions: Sequence[str]) -> None:
    write_text(folder / f"{name}.md", tables.markdown(table, captions))
    write_text(folder / f"{name}.tex", tables.latex(table, captions))


def as_json(results: Results, findings: Findings | None) -> dict[str, Any]:
    pool = results.pool
    roles = dict.fromkeys(pool.scored, "scored") | dict.fromkeys(pool.held_out.values(), "held out")
    content = {
        "format_version": FORMAT_VERSION,
        "algoperf_version": __version__,
        "rules": pool.rules,
        "tuning_ruleset": pool.tuning_ruleset,
        "scale": pool.scale,
        "cost": results.cost,
        "as_published": results.settings.as_published,
        "development": results.development,
        "allow_unequal": results.settings.allow_unequal,
        "unequal": results.unequal,
        "baseline": pool.baseline,
        "credit": published.CREDIT if pool.published else None,
        "workloads": {
            name: {
                "role": roles.get(name, "not scored"),
                "metric": workload.target.metric,
                "target": workload.target.value,
                "higher_is_better": workload.target.higher_is_better,
                "budget": workload.budget,
                "budget_unit": workload.budget_unit,
            }
            for name, workload in pool.workloads.items()
        },
        "submissions": results.submissions,
        "relaxed": results.relaxed,
        "warnings": results.warnings,
        "skipped": results.skipped,
    }
    if findings:
        content |= {
            "tuning_ruleset": findings.manifest.tuning_ruleset,
            "margin": findings.margin,
            "command": findings.command,
            "cost_command": break_even.cost_command(findings),
            "notes": list(sentences.notes(findings)),
            "submissions": [_as_confirmed(entry, findings) for entry in results.submissions],
        }
    return plain(content)


def _as_confirmed(standing: Standing, findings: Findings) -> dict[str, Any]:
    """In a tuned comparison, what the confirmation runs show replaces what the rules give."""
    entry = next(entry for entry in findings.entries if entry.name == standing.name)
    workloads = {name: vars(result) for name, result in standing.workloads.items()}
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
        vars(standing)
        | _figures(entry.speedups[findings.cost])
        | _figures(break_even.of(entry), "break_even")
        | {
            "speedups": {cost: found and found.value for cost, found in entry.speedups.items()},
            "verdict": entry.verdict,
            "reason": sentences.reason(findings, entry),
            "withheld": entry.withheld,
            "targets_reached": entry.targets_reached,
            "workloads": workloads,
        }
    )


def _figures(speedup: Speedup | None, name: str = "speedup") -> dict[str, Any]:
    names = name, f"{name}_interval", f"{name}_bound"
    return dict(zip(names, speedup or (None, None, None), strict=True))


def write_text(path: Path, text: str) -> None:
    with files.atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def plain(value: Any) -> Any:
    """Converts a value to JSON's own types, in which infinity becomes None."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, str):
        return str(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _verdict(entry: dict[str, Any], cost: str) -> dict[str, Any]:
    low, high = entry["speedup_interval"] or (None, None)
    row = {"submission": entry["name"], "verdict": entry["verdict"], "cost": cost}
    return row | {"speedup": entry["speedup"], "low": low, "high": high, "reason": entry["reason"]}


def _summary(pool: Pool, trial: Trial, is_incomplete: bool) -> dict[str, Any]:
    place, curve, target = trial.place, trial.curve, pool.workloads[trial.place.workload].target
    row = target.first_hit(curve.values)

    def to_target(costs: Sequence[float], kind: type) -> float | None:
        return math.inf if row is None else kind(costs[row]) if costs else None

    return {
        "submission": place.submission,
        "workload": place.workload,
        "framework": place.framework,
        "study": place.study,
        "trial": place.number,
        "metric": target.metric,
        "target": target.value,
        "target_reached": row is not None,
        "seconds_to_target": to_target(curve.seconds, float),
        "steps_to_target": to_target(curve.steps, int),
        "examples_to_target": to_target(curve.examples, int),
        "best_value": target.best(curve.values),
        "gap": target.gap(curve.values) if row is None else None,
        "last_eval_seconds": curve.seconds[-1] if curve.seconds else None,
        "last_eval_step": int(curve.steps[-1]) if curve.steps else None,
        "outcome": trial.outcome,
        "folder": pool.relative(trial),
        "incomplete": is_incomplete,
        **{f"hparams.{name}": value for name, value in trial.hyperparameters.items()},
    }


def _write_csv(path: Path, columns: Iterable[Any], rows: Iterable[Sequence[Any]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(_cell, row) for row in (["submission", *columns], *rows))
    write_text(path, text.getvalue())


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    # A spreadsheet would run such text as a formula.
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
