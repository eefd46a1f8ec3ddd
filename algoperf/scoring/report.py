"""`report.html`: one file, with no script and nothing to fetch. Its figures are also files."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

import algoperf
from algoperf import files
from algoperf.scoring import figures, tables
from algoperf.scoring.outputs import write_text
from algoperf.scoring.results import Results


def write_report(results: Results, folder: Path) -> Path:
    pool = results.pool
    with figures.style():
        pictures = {
            "speedups": picture(figures.speedups(results), folder, "speedups"),
            "profiles": picture(figures.profiles(results), folder, "performance_profiles"),
            "curves": {
                name: picture(figures.curves(results, name), folder, f"curves_{name}")
                for name in pool.counted
            },
            "hyperparameters": {
                name: picture(figure, folder, f"hyperparameters_{name}")
                for name in (standing.name for standing in results.submissions)
                if (figure := figures.hyperparameters(results, name))
            },
        }
    return write_page(
        "report.html",
        folder,
        results=results,
        pool=pool,
        tables=tables,
        most_hyperparameters=figures.MOST_HYPERPARAMETERS,
        **pictures,
    )


def write_page(template: str, folder: Path, **content: Any) -> Path:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template).render(version=algoperf.__version__, **content)
    write_text(folder / "report.html", page)
    return folder / "report.html"


def picture(figure: Figure | None, report_folder: Path, name: str) -> str | None:
    """Writes SVG and PDF, without dates so that equal results give equal files. Returns a URL."""
    if figure is None:
        return None
    folder = report_folder / "figures"
    with files.storing(folder):
        folder.mkdir(exist_ok=True)
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None})
    with files.atomic_write(folder / f"{name}.svg") as file:
        file.write(drawing.getvalue())
    figure.set_layout_engine("none")  # Laying out is most of the work, and is done.
    with files.atomic_write(folder / f"{name}.pdf") as file:
        figure.savefig(file, format="pdf", metadata={"CreationDate": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}"
