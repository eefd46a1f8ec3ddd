"""Jobs under a real Slurm: `make slurm-check`."""

import subprocess
import sys

import pytest
from support import as_flags, both_frameworks, environment, eval_rows, read_json, without_times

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
