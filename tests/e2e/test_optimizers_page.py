"""Runs the code blocks of docs/optimizers.md in order, as a reader would."""

import math
import re
import subprocess
import sys

import pytest
from support import DATA_DIR, ROOT, environment, read_json, read_rows


@pytest.mark.slow
def test_the_page_leads_from_an_optimizer_to_a_report(tmp_path):
    page = (ROOT / "docs/optimizers.md").read_text()
    (tmp_path / "data").symlink_to(DATA_DIR)
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        if language == "python":
            (tmp_path / code.split()[1]).write_text(code)
            continue
        finished = subprocess.run(
            ["sh", "-ec", f'algoperf() {{ "{sys.executable}" -m algoperf "$@"; }}\n{code}'],
            cwd=tmp_path,
            env=environment(HOME=str(tmp_path)),
            capture_output=True,
            text=True,
        )
        assert finished.returncode == 0, finished.stdout + finished.stderr
    reports = {"experiments/compare/report": "signum", "jax_results": "signum_jax.signum"}
    for folder, name in reports.items():
        rows = read_rows(tmp_path / folder / "time_to_targets.csv")
        costs = {row["submission"]: float(row["mnist"]) for row in rows}
        assert costs.keys() == {name, "nadamw"} and math.isfinite(costs[name])
        assert name in (tmp_path / folder / "report.html").read_text()
    tries = [read_json(path)["outcome"] for path in tmp_path.glob("tries/*/*/*/result.json")]
    assert tries == ["budget_spent"] * 2
