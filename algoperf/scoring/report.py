"""Writes `report.html`, one file with no script and nothing to fetch. Its template draws it."""

import base64
import functools
import io
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from algoperf import files
from algoperf.scoring import figures, tables
from algoperf.scoring.outputs import write_text
from algoperf.scoring.results import Results
from algoperf.scoring.tuned import break_even, sentences
from algoperf.scoring.tuned import tables as tuned_tables
from algoperf.scoring.tuned.figures import Drawer
from algoperf.scoring.tuned.findings import Findings
from algoperf.scoring.tuned.records import NEAR_BEST
from algoperf.version import __version__


def write_report(results: Results, findings: Findings | None, folder: Path) -> Path:
    content: dict[str, Any] = {"results": results, "pool": results.pool, "figures": figures}
    if findings:
        content |= {"findings": findings, "figures": Drawer(findings), "near_best": NEAR_BEST}
        content |= {"sentences": sentences, "tuned_tables": tuned_tables, "break_even": break_even}
    return render("tuned/report.html" if findings else "report.html", content, folder)


def render(template: str, content: dict[str, Any], folder: Path) -> Path:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    save = functools.partial(_save, folder / "figures")
    environment.globals |= {"tables": tables, "version": __version__, "save": save, **content}
    with figures.style():
        write_text(folder / "report.html", environment.get_template(template).render())
    return folder / "report.html"


def _save(folder: Path, figure: Figure, name: str) -> str:
    """Writes SVG and PDF, without dates so that equal results give equal files. Returns a URL."""
    with files.storing(folder):
        folder.mkdir(exist_ok=True)
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None})
    with files.atomic_write(folder / f"{name}.svg") as file:
        file.write(drawing.getvalue())
    figure.set_layout_engine("none")  # Laying out is most of the work, and need not be repeated.
    with files.atomic_write(folder / f"{name}.pdf") as file:
        figure.savefig(file, format="pdf", metadata={"CreationDate": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}"
