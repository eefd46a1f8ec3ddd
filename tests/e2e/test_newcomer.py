"""Installs with pip into new environments outside the checkout, and does each one's main job."""

import os
import shutil
import subprocess
import sys

import pytest
from support import DATA_DIR, FRAMEWORKS, ROOT, read_json, read_rows

pytestmark = pytest.mark.slow


def call(*command, cwd, status=0):
    variables = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}
    finished = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert finished.returncode == status, finished.stdout + finished.stderr
    return finished.stdout + finished.stderr


def train(algoperf, home, framework):
    flags = ["--workloads=mnist", "--studies=2", "--trials=2", f"--data_dir={DATA_DIR}"]
    call(algoperf, "compare", "nadamw", "muon", *flags, cwd=home)
    results = [read_json(path) for path in home.glob("experiments/compare/*/*/*/*/result.json")]
    assert [each["provenance"]["framework"] for each in results] == [framework] * 4
    assert any(each["steps_to_target"] for each in results)
    assert "muon" in (home / "experiments/compare/report/report.html").read_text()


def score(algoperf, home):
    trial = home / "logs/mine/study_0/ogbg_jax/trial_1"
    trial.mkdir(parents=True)
    (trial / "eval_measurements.csv").write_text(
        "global_step,score,validation/mean_average_precision\n1,5.0,0.1\n9,70.0,0.5\n"
    )
    call(algoperf, "score", "logs", cwd=home)
    assert float(read_rows(home / "scoring_results/time_to_targets.csv")[0]["ogbg"]) == 70
    assert "mine" in (home / "scoring_results/report.html").read_text()


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="It installs the last commit")
@pytest.mark.parametrize("extra", [*FRAMEWORKS, None])
def test_an_installation_does_its_job(extra, tmp_path):
    call("git", "clone", "--quiet", ROOT, "clone", cwd=tmp_path)
    call(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    pip, algoperf = (tmp_path / "venv/bin" / name for name in ("pip", "algoperf"))
    call(pip, "wheel", "--no-deps", "./clone", cwd=tmp_path)
    shutil.rmtree(tmp_path / "clone/build")
    name = f"algoperf[{extra}]" if extra else "algoperf"
    for source in (next(tmp_path.glob("*.whl")).as_uri(), f"git+file://localhost{tmp_path}/clone"):
        (home := tmp_path / source[:3]).mkdir()
        call(pip, "install", f"{name} @ {source}", cwd=home)
        if extra:
            train(algoperf, home, extra)
        else:
            score(algoperf, home)
            assert "pip install" in call(algoperf, "compare", "nadamw", cwd=home, status=2)
        for absent in set(FRAMEWORKS) - {extra}:
            refusal = call(
                algoperf, "run", f"--framework={absent}", "--workload=mnist", cwd=home, status=2
            )
            assert f"pip install '.[{absent}]'" in refusal
        call(pip, "uninstall", "--yes", "algoperf", cwd=home)
    shutil.rmtree(tmp_path / "venv")
