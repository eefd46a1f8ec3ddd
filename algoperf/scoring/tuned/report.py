"""A tuned comparison's `report.html`, in the order of a reviewer's questions."""

from pathlib import Path

from algoperf.scoring import report
from algoperf.scoring.figures import style
from algoperf.scoring.results import Results
from algoperf.scoring.tables import provenance, unequal, versions
from algoperf.scoring.tuned import sentences, tables
from algoperf.scoring.tuned.figures import Drawer
from algoperf.scoring.tuned.findings import Findings
from algoperf.scoring.tuned.records import NEAR_BEST
from algoperf.scoring.tuned.tidy import Row


def write_report(
    results: Results, findings: Findings, data: dict[str, list[Row]], folder: Path
) -> Path:
    drawer = Drawer(findings)
    drawings = {
        "tuning": drawer.learning_rates,
        "curves": drawer.curves,
        "speedups_by_target": drawer.speedups_by_target,
    }
    pictures: dict[str, dict[str, str | None]] = {kind: {} for kind in drawings}
    with style():
        speedups = report.picture(drawer.speedups(data["speedups"]), folder, "speedups")
        for name, workload in findings.pool.workloads.items():
            for kind, draw in drawings.items():
                figure = draw([x for x in data[kind] if x["workload"] == name], workload.target)
                pictures[kind][name] = report.picture(figure, folder, f"{kind}_{name}")
    return report.write_page(
        "tuned/report.html",
        folder,
        results=results,
        findings=findings,
        sentences=sentences,
        tables=tables,
        provenance=provenance(results),
        versions=versions(results),
        unequal=unequal(results),
        near_best=NEAR_BEST,
        speedups=speedups,
        **pictures,
    )
