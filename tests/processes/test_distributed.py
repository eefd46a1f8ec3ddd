"""Two real processes, on loopback."""

import itertools
import json
import subprocess
import sys

import pytest
from support import (
    ROOT,
    as_flags,
    both_frameworks,
    environment,
    eval_rows,
    is_running,
    python,
    read_json,
    runner,
    wait_until,
    without_times,
)

from algoperf.processes.ports import free_port


def folder(flags, trial=1):
    run = f"{flags['experiment_name']}/mnist_{flags['framework']}"
    return flags["experiment_dir"] / run / f"trial_{trial}"


@both_frameworks
def test_faults_3_and_12_two_ranks_train_and_evaluate_as_one_does(flags, space, framework):
    """An eval batch of 7 neither divides among the ranks nor fills the splits."""
    flags |= space([{"learning_rate": 0.01}]) | {
        "framework": framework,
        "config": "eval_batch_size=7",
    }
    curves = []
    for ranks in (1, 2):
        flags["experiment_name"] = f"on_{ranks}"
        assert runner(flags, ranks=ranks).returncode == 0
        assert read_json(folder(flags) / "meta_data_0.json")["world_size"] == ranks
        curves.append(without_times(eval_rows(folder(flags))))
    assert curves[1] == [pytest.approx(row, rel=1e-5) for row in curves[0]]
    assert curves[0][-1]["train/loss"] < 0.95 * curves[0][0]["train/loss"]


TIMED_RANKS = """
import json, os, sys
sys.path.insert(0, sys.argv[2])
import fake_time
from algoperf.harness.runner import run_trials
from algoperf.harness.settings import RunSettings

rank = int(os.environ["RANK"])
fake_time.seconds = 2.0**30 * rank  # Hosts' clocks differ.
(result,) = run_trials(RunSettings(**json.loads(sys.argv[1])), now=fake_time.now)
states = sys.modules["fake_time"].states
(result.folder / f"rank_{rank}").write_text(json.dumps([result.submission_time, states]))
"""


@both_frameworks
@pytest.mark.slow_cases("jax")
def test_the_slowest_rank_counts_and_all_agree(own, space, full_data_dir, tmp_path, framework):
    """Rank 1 takes 2^-10 + 2^-22 s a step, which float32 could not add up."""
    flags = own(
        top="import fake_time, os\nfake_time.states = []\nRANK = int(os.environ['RANK'])",
        update="""
            fake_time.spend(2**-10 + 2**-22 if RANK else 2**-12)
            fake_time.states.append(train_state["accumulated_submission_time"])
            assert (workload.metrics_logger is None) == bool(RANK)
        """,
    )
    config = ["max_allowed_runtime_sec=9", "eval_period_time_sec=4", "eval_batch_size=64"]
    flags |= space([{}]) | {"framework": framework, "scale": "full", "config": config}
    flags |= {"data_dir": full_data_dir}
    (tmp_path / "timed.py").write_text(TIMED_RANKS)
    tests = str(ROOT / "tests/helpers")
    arguments = tmp_path / "timed.py", json.dumps(flags, default=str), tests
    finished = python(*arguments, ranks=2, preloaded=framework)
    assert finished.returncode == 0, finished.stderr

    rows = eval_rows(folder(flags))
    assert [row["score"] for row in rows] == [
        row["global_step"] * (2**-10 + 2**-22) for row in rows
    ]
    assert len(rows) == 3
    assert all(
        4 <= later["score"] - row["score"] <= 4.04 for row, later in itertools.pairwise(rows)
    )
    total, states = read_json(folder(flags) / "rank_0")
    assert [total, states] == read_json(folder(flags) / "rank_1")
    assert 9 <= total <= 9.04
    assert len(set(states)) < len(states) / 10


@pytest.mark.slow
def test_fault_13_a_failure_on_all_ranks_costs_one_trial(own, space):
    flags = own(update="assert hyperparameters.good") | space([{"good": False}, {"good": True}])
    assert runner(flags, ranks=2).returncode != 0
    outcomes = [read_json(folder(flags, trial) / "result.json")["outcome"] for trial in (1, 2)]
    assert outcomes == ["failed", "budget_spent"]


@pytest.mark.slow
def test_a_failure_on_one_rank_ends_the_job_with_its_error(own):
    flags = own(
        top="import os", update="assert global_step < 5 or os.environ['RANK'] == '0', 'mine'"
    )
    failed = runner(flags, ranks=2)
    assert failed.returncode != 0
    assert "failed on rank 1" in failed.stderr and "AssertionError: mine" in failed.stderr
    assert "the others cannot go on" in failed.stderr
    assert (folder(flags) / "checkpoint_4").exists()


@pytest.mark.slow
def test_bad_input_is_reported_once(flags):
    refused = runner(flags | {"config": "batch_size=7"}, ranks=2)
    assert refused.stderr.count("does not divide among 2 devices") == 1


def test_the_ranks_end_with_a_killed_torchrun(own, tmp_path):
    note = f"pathlib.Path({str(tmp_path)!r}, f'{{os.getpid()}}.pid').touch(); time.sleep(100)"
    flags = own(top="import os, pathlib, time", update=note)
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2"]
    command += ["--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    command += [ROOT / "submission_runner.py", *as_flags(flags)]
    with subprocess.Popen(command, env=environment()) as torchrun:
        wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2, 120)
        torchrun.kill()
    ranks = [int(path.stem) for path in tmp_path.glob("*.pid")]
    wait_until(lambda: not any(map(is_running, ranks)), 20)
