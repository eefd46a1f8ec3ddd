"""Runs the code blocks of the tutorial and of a how-to page in order, as a reader would."""

import math
import re
import subprocess
import sys

import pytest
from support import DATA_DIR, ROOT, environment, read_json, read_rows

pytestmark = pytest.mark.slow


def follow(page, folder):
    """Saves each Python block under the name in its first line, and runs each shell block."""
    text = (ROOT / "docs" / page).read_text()
    (folder / "data").symlink_to(DATA_DIR)
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "python":
            (folder / code.split()[1]).write_text(code)
        elif language != "text":
            script = f'algoperf() {{ "{sys.executable}" -m algoperf "$@"; }}\n{code}'
            env = environment(HOME=str(folder))
            subprocess.run(["sh", "-ec", script], cwd=folder, env=env, check=True)


def assert_compared_with_the_baseline(name, report):
    rows = read_rows(report / "time_to_targets.csv")
    costs = {row["submission"]: float(row["mnist"]) for row in rows}
    assert costs.keys() == {name, "nadamw"} and math.isfinite(costs[name])
    assert name in (report / "report.html").read_text()


def test_the_tutorial_leads_from_an_optimizer_to_a_figure(tmp_path):
    follow("tutorial.md", tmp_path)
    report = tmp_path / "experiments/compare/report"
    assert_compared_with_the_baseline("signum", report)
    assert (report / "figures/speedups.pdf").read_bytes().startswith(b"%PDF")
    assert "signum" in (report / "by_workload.tex").read_text()


def test_each_way_to_add_an_optimizer_works(tmp_path):
    follow("how-to/add-an-optimizer.md", tmp_path)
    assert_compared_with_the_baseline("signum_jax.signum", tmp_path / "jax_results")
    tries = [read_json(path)["outcome"] for path in tmp_path.glob("tries/*/*/*/result.json")]
    assert tries == ["budget_spent"] * 2
