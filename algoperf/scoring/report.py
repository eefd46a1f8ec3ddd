"""`report.html`: one file, with no script and nothing to fetch. Its figures are also files."""

import base64
import io
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

import algoperf
from algoperf import files
from algoperf.scoring import figures, tables
from algoperf.scoring.outputs import write_text
from algoperf.scoring.results import Results


def write_report(results: Results, folder: Path) -> Path:
    with files.storing(folder / "figures"):
        (folder / "figures").mkdir(exist_ok=True)

    def picture(name: str, figure: Figure | None) -> str | None:
        return _save(figure, folder / "figures", name) if figure else None

    pool = results.pool
    with figures.style():
        pictures = {
            "speedups": picture("speedups", figures.speedups(results)),
            "profiles": picture("performance_profiles", figures.profiles(results)),
            "curves": {
                name: picture(f"curves_{name}", figures.curves(results, name))
                for name in pool.counted
            },
            "hyperparameters": {
                name: picture(f"hyperparameters_{name}", figure)
                for name in (standing.name for standing in results.submissions)
                if (figure := figures.hyperparameters(results, name))
            },
        }
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(files.read_text(Path(__file__).with_name("report.html")))
    page = template.render(
        results=results,
        pool=pool,
        tables=tables,
        most_hyperparameters=figures.MOST_HYPERPARAMETERS,
        version=algoperf.__version__,
        **pictures,
    )
    write_text(folder / "report.html", page)
    return folder / "report.html"


def _save(figure: Figure, folder: Path, name: str) -> str:
    """Writes SVG and PDF, without dates so that equal results give equal files. Returns a URL."""
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None})
    with files.atomic_write(folder / f"{name}.svg") as file:
        file.write(drawing.getvalue())
    figure.set_layout_engine("none")  # Laying out is most of the work, and is done.
    with files.atomic_write(folder / f"{name}.pdf") as file:
        figure.savefig(file, format="pdf", metadata={"CreationDate": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}"
