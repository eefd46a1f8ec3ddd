"""Jobs under a real Slurm: `make slurm-check`."""

import subprocess
import sys

import pytest
from support import (
    DATA_DIR,
    as_flags,
    both_frameworks,
    environment,
    eval_rows,
    read_json,
    without_times,
)

import algoperf

pytestmark = pytest.mark.hardware


def srun(flags):
    command = ["srun", "--ntasks=2", sys.executable, "-m", "algoperf", "run", *as_flags(flags)]
    return subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=600)


@both_frameworks
@pytest.mark.parametrize("nproc", [None, 2])
def test_two_tasks_train_as_one_process_does(flags, framework, nproc):
    flags |= {"framework": framework, "hparams": "learning_rate=0.01"}
    (alone,) = algoperf.run(**flags | {"experiment_name": "alone"})
    job = srun(flags | {"nproc": nproc})
    assert job.returncode == 0 and job.stdout.count("Logs: ") == 1, job.stderr
    folder = flags["experiment_dir"] / f"test/mnist_{framework}/trial_1"
    assert read_json(folder / "meta_data_0.json")["world_size"] == 2 * (nproc or 1)
    expected = [pytest.approx(row, rel=1e-5) for row in without_times(eval_rows(alone.folder))]
    assert without_times(eval_rows(folder)) == expected


@both_frameworks
def test_a_task_that_raises_ends_the_job(own, framework):
    update = "assert global_step < 5 or os.environ['RANK'] == '0', 'mine'"
    job = srun(own(top="import os", update=update) | {"framework": framework})
    assert job.returncode != 0 and "AssertionError: mine" in job.stderr


# Adam, which has Slurm warn it of a pre-emption, once, well before it can reach the target.
PRE_EMPTED = """
import os, subprocess, time, torch

class Adam(torch.optim.Adam):
    steps = 0

    def step(self):
        self.steps += 1
        is_first_start = "SLURM_JOB_ID" in os.environ and "SLURM_RESTART_COUNT" not in os.environ
        if self.steps == 10 and is_first_start:
            subprocess.run(["scancel", "--signal=USR2", os.environ["SLURM_JOB_ID"]], check=True)
            time.sleep(60)
        return super().step()
"""


def test_a_comparison_runs_as_an_array_and_outlives_a_pre_emption(tmp_path):
    (tmp_path / "adam.py").write_text(PRE_EMPTED)
    study = {"workloads": "mnist", "studies": 1, "trials": 2, "data_dir": DATA_DIR, "check": False}
    on_slurm = {"executor": "slurm", "slurm_partition": "main", "slurm_option": "comment=test"}
    study |= {"tuning_ruleset": "external"}
    rows = {}
    for place, flags in {"here": {}, "there": on_slurm}.items():
        algoperf.compare(
            f"a={tmp_path}/adam.py:Adam", **study | flags, experiment_dir=tmp_path / place
        )
        run = tmp_path / place / "a/study_0/mnist_pytorch"
        rows[place] = [row for n in (1, 2) for row in eval_rows(run / f"trial_{n}")]
    assert without_times(rows["there"]) == without_times(rows["here"])
    assert {row["preemption_count"] for row in rows["there"]} == {0, 1}


def test_a_job_that_is_killed_outright_costs_its_trial(tmp_path):
    killed = PRE_EMPTED.replace("--signal=USR2", "--signal=KILL")
    (tmp_path / "adam.py").write_text(killed)
    study = {"workloads": "mnist", "studies": 1, "trials": 1, "data_dir": DATA_DIR, "check": False}
    study |= {"tuning_ruleset": "external"}
    algoperf.compare(
        f"a={tmp_path}/adam.py:Adam", **study, executor="slurm", experiment_dir=tmp_path
    )
    result = read_json(tmp_path / "a/study_0/mnist_pytorch/trial_1/result.json")
    assert result["outcome"] == "failed" and "did not complete" in result["error"]


def test_adaptive_tuning_gives_the_same_verdict_as_here(tmp_path):
    study = {"workloads": "mnist", "studies": 2, "trials": 3, "data_dir": DATA_DIR, "check": False}
    here = algoperf.compare("nadamw", "adamw", **study, jobs=2, experiment_dir=tmp_path / "here")
    there = algoperf.compare(
        "nadamw", "adamw", **study, executor="slurm", experiment_dir=tmp_path / "there"
    )
    intervals = [[each["speedup_interval"] for each in x["submissions"]] for x in (here, there)]
    assert intervals[0] == intervals[1] and any(intervals[0])
