"""Writes a trend's report, and the files that scripts and papers read."""

from pathlib import Path
from typing import Any

from algoperf import files
from algoperf.scoring import outputs
from algoperf.scoring.trend import sentences, tables
from algoperf.scoring.trend.findings import Trend
from algoperf.scoring.tuned import tidy
from algoperf.version import __version__

FORMAT_VERSION = 1


def as_json(trend: Trend) -> dict[str, Any]:
    rungs = [
        {
            "multiple": rung.factor,
            "folder": rung.folder,
            "targets": {name: w.target.value for name, w in rung.findings.pool.workloads.items()},
            "sizes": rung.sizes,
            "epochs": rung.epochs,
        }
        for rung in trend.rungs
    ]
    courses = [
        {
            "submission": course.algorithm,
            "workload": course.workload,
            "direction": course.direction,
            "obstacle": course.obstacle or None,
            "sentence": sentences.verdict(trend, course),
            "speedups": list(map(tidy.figures, course.speedups)),
            "change": tidy.figures(course.change),
        }
        for course in trend.courses
    ]
    return outputs.plain(
        {
            "format_version": FORMAT_VERSION,
            "algoperf_version": __version__,
            "command": trend.first.command,
            "axis": trend.axis,
            "baseline": trend.first.baseline.name,
            "cost": trend.first.cost,
            "rungs": rungs,
            "trends": courses,
            "rates": list(tables.rate_rows(trend)),
            "notes": list(sentences.notes(trend)),
        }
    )


def write_files(trend: Trend, folder: Path) -> Path:
    # The imports are late, because matplotlib is slow to load.
    from algoperf.scoring import report
    from algoperf.scoring.trend import figures

    with files.storing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    files.write_json(folder / "trend.json", as_json(trend))
    outputs.write_rows(folder / "trend_speedups.csv", list(tables.speedup_rows(trend)))
    outputs.write_rows(folder / "trend_rates.csv", list(tables.rate_rows(trend)))
    outputs.write_table(folder, "trend", tables.speedups(trend), sentences.captions(trend))
    content = {"trend": trend, "sentences": sentences, "trend_tables": tables, "figures": figures}
    return report.render("trend/report.html", content, folder)
