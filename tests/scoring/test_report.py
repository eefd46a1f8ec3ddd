"""The report, in a real browser where there is one, and the tables for papers."""

import base64
import re
from math import inf
from xml.etree import ElementTree

import numpy as np
import pytest
from browser import in_chromium
from generated_logs import scored, write_logs, write_rows, write_trial
from support import read_rows

AWKWARD = ["<img src=x onerror=alert(1)>", "=1+1", r"_50% $a^2$ & \relax{} #|[x]", "优化器"]
SECTIONS = [
    "verdict",
    "leaderboard",
    "profiles",
    "workloads",
    "relaxed",
    "hyperparameters",
    "provenance",
]


def report_of(tmp_path_factory, names):
    random, logs = np.random.default_rng(0), tmp_path_factory.mktemp("report") / "logs"

    def studies(typical):
        return [[typical * random.lognormal(0, 0.05), inf] for _ in range(3)]

    times = {
        n: {"ogbg": studies(1000 + 300 * i), "wmt": studies(5000)} for i, n in enumerate(names)
    }
    write_logs(logs, times)
    point = {"learning_rate": 0.3, "schedule": "=<b>$x$\r\n", "@<script>": [1, None]}
    write_trial(logs / names[0] / "study_0" / "ogbg_jax" / "trial_3", "ogbg", inf, point)
    write_trial(logs / names[1] / "study_0" / "ogbg_jax" / "trial_3", "ogbg", inf)
    scored(logs, report=True, baseline=names[1])
    return logs.parent / "out", names


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    return report_of(tmp_path_factory, ["mine", "baseline"])


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    return report_of(tmp_path_factory, [*AWKWARD, "long" * 30])


@pytest.fixture(scope="module")
def seventeen(tmp_path_factory):
    return report_of(tmp_path_factory, [*AWKWARD, "long" * 30, *(f"n{i}" for i in range(12))])


def words_in(figure):
    return {node.text for node in ElementTree.parse(figure).iterfind(".//{*}text")}


@pytest.mark.parametrize(
    ("size", "width"), [("two", 1200), ("seventeen", 1200), ("seventeen", 400)]
)
@pytest.mark.slow_cases("seventeen")
def test_the_report_opens_in_a_browser(request, size, width):
    folder, names = request.getfixturevalue(size)
    page = in_chromium(folder, width)
    assert page["sections"] == SECTIONS
    assert sorted(page["names"]) == sorted(names)
    assert page["drawn"] == [True] * (4 + len(names))
    assert (page["overflow"], page["fetched"], page["dangling"]) == (0, 0, 0)


def test_the_report_holds_its_figures_and_they_are_files_too(two):
    page = (two[0] / "report.html").read_text()
    assert "Faster than baseline" in page
    embedded = [
        base64.b64decode(url.removeprefix("data:image/svg+xml;base64,"), validate=True)
        for url in re.findall('src="(.*?)"', page)
    ]
    figures = sorted((two[0] / "figures").glob("*.svg"))
    assert len(figures) == 6
    assert sorted(embedded) == sorted(figure.read_bytes() for figure in figures)
    assert all(figure.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for figure in figures)
    assert {"mine", "baseline", "target", "0.28098"} <= words_in(two[0] / "figures/curves_ogbg.svg")


@pytest.mark.slow
def test_no_two_lines_of_a_panel_differ_by_colour_alone(seventeen):
    drawing = ElementTree.parse(seventeen[0] / "figures" / "performance_profiles.svg")
    panels = [node for node in drawing.iterfind(".//{*}g") if "axes_" in node.get("id", "")]
    assert len(panels) == 4
    for panel in panels:
        styles = [line.get("style") for line in panel.iterfind("{*}g/{*}path[@clip-path]")]
        assert len({re.sub("#[0-9a-f]{6}", "", style) for style in styles}) == len(styles) == 5


def test_names_and_hyperparameters_stay_text(awkward):
    folder = awkward[0]
    page = (folder / "report.html").read_text()
    assert "<img src=x" not in page
    assert "&lt;img src=x" in page
    assert set(AWKWARD) <= words_in(folder / "figures" / "performance_profiles.svg")
    assert r"=<b>$x$\r\n" in words_in(folder / "figures" / f"hyperparameters_{AWKWARD[0]}.svg")

    names = {row["submission"] for row in read_rows(folder / "scores.csv")}
    assert {AWKWARD[0], "'=1+1", *AWKWARD[2:]} <= names
    trial = read_rows(folder / f"{AWKWARD[0]}_summary.csv")[2]
    assert (trial["hparams.schedule"], trial["hparams.@<script>"]) == (r"'=<b>$x$\r\n", "[1, null]")

    latex = (folder / "leaderboard.tex").read_text()
    assert (
        r"& \_50\% \$a\textasciicircum{}2\$ \& \textbackslash{}relax\{\} \#\textbar{}{[}x{]} &"
        in latex
    )
    markdown = (folder / "leaderboard.md").read_text()
    assert r"| \_50% \$a^2\$ \& \\relax{} #\|\[x\] |" in markdown
    assert r"| \<img src=x onerror=alert(1)\> |" in markdown


@pytest.mark.parametrize(
    "rows",
    [
        [(0, 0, 0.99)],
        [(1, 1, "nan"), (2, 2, "-inf")],
        [(1, 1, 0.97), (2, 2, 0.97)],
        [(1, 1, -1e30)],
    ],
    ids=["free", "no values", "flat", "far off"],
)
@pytest.mark.filterwarnings("error")
def test_degenerate_results_still_get_a_report(tmp_path, rows):
    for number, rate in enumerate((0, None), 1):
        write_rows(tmp_path / "logs/a/mnist_jax" / f"trial_{number}", rows, "accuracy", {"x": rate})
    scored(tmp_path / "logs", report=True)
    assert "a is the only submission" in (tmp_path / "out" / "report.html").read_text()


def test_published_entries_stand_in_the_report_with_their_credit(tmp_path):
    logs = write_logs(tmp_path / "logs", {"mine": {"ogbg": [1000]}})
    scored(logs, report=True, rules="v0.6", with_published=True)
    page = (tmp_path / "out" / "report.html").read_text()
    for text in ("shampoo (published)", "MLCommons", "0.6244", "8 V100"):
        assert text in page
