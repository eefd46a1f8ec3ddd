"""`algoperf compare` under the rules' tuning, with real processes."""

import json
import os
import signal
import subprocess
import sys

import pytest
from support import (
    DATA_DIR,
    as_flags,
    environment,
    eval_rows,
    is_running,
    read_json,
    wait_until,
    without_times,
    write_submission,
)

import algoperf
from algoperf import InputError
from algoperf.cli.main import main
from algoperf.comparison import slurm

# SGD that signs a register, and does `fault` at `step` while the file `armed` exists.
MINE = """
import os, pathlib, time, torch
HERE = pathlib.Path(r"{here}")

def Mine(params, lr=0.5):
    return Signing(params, lr)

class Signing(torch.optim.SGD):
    steps = 0

    def step(self):
        self.steps += 1
        if self.steps == 13:  # The probes take fewer.
            with (HERE / "register").open("a") as file:
                print(os.getpid(), os.getppid(), *os.sched_getaffinity(0), file=file)
        if self.steps == {step} and (HERE / "armed").exists():
            (HERE / "armed").unlink()
            {fault}
        return super().step()
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It reads each process's cores")


@pytest.fixture
def study(tmp_path):
    folders = {"data_dir": DATA_DIR, "experiment_dir": tmp_path / "study"}
    flags = {"workloads": "mnist", "studies": 1, "trials": 2, "check": False}
    return folders | flags | {"tuning_ruleset": "external"}


def mine(tmp_path, fault="pass", step=20):
    (tmp_path / "mine.py").write_text(MINE.format(here=tmp_path, fault=fault, step=step))
    return f"mine={tmp_path}/mine.py:Mine"


def register(tmp_path):
    return [list(map(int, row.split())) for row in (tmp_path / "register").read_text().splitlines()]


def results(study):
    root = study["experiment_dir"]
    paths = sorted(root.glob("[!.]*/*/*/trial_*/result.json"))
    return {str(path.parent.relative_to(root)): read_json(path) for path in paths}


def curves(study):
    root = study["experiment_dir"]
    return {name: without_times(eval_rows(root / name)) for name in results(study)}


def test_a_comparison_is_fair_isolated_and_reported(study, tmp_path, capsys):
    study |= {"studies": 2, "jobs": 2, "rng_seed": 7, "check": True}
    assert main(["compare", mine(tmp_path), "nadamw", *as_flags(study)]) == 0
    found = results(study)
    assert {name: result["rng_seed"] for name, result in found.items()} == {
        f"{name}/study_{n}/mnist_pytorch/trial_{t}": 7 + n + (t - 1) * 1_000_000_007
        for name in ("mine", "nadamw")
        for n in (0, 1)
        for t in (1, 2)
    }
    rates = [each["hyperparameters"]["learning_rate"] for each in list(found.values())[:2]]
    assert rates == pytest.approx([0.5, 0.5 * 10**0.5])
    trials = register(tmp_path)[-4:]
    assert len({pid for pid, *_ in trials}) == 4
    by_server = {server: set(cores) for _, server, *cores in trials}
    assert sum(map(len, by_server.values())) == len(set().union(*by_server.values()))
    assert max(map(len, by_server.values())) == len(os.sched_getaffinity(0)) // 2

    report = study["experiment_dir"] / "report"
    assert f"Report: {report}/report.html" in capsys.readouterr().out
    assert read_json(report / "scores.json")["baseline"] == "mine"
    flags = {"framework": "pytorch", "workload": "mnist", "scale": "mini", "data_dir": DATA_DIR}
    _, alone = algoperf.run(**flags, experiment_dir=tmp_path, rng_seed=8, num_tuning_trials=2)
    assert alone.steps_to_target == found["nadamw/study_1/mnist_pytorch/trial_2"]["steps_to_target"]


@pytest.mark.usefixtures("unsaved_figures")
def test_only_what_is_missing_or_changed_is_run(study, tmp_path, caplog):
    caplog.set_level("INFO", "absl")
    algoperf.compare(mine(tmp_path), **study)
    first = results(study)
    # The second trial is made the faster, and must still not count where only one is planned.
    faster = study["experiment_dir"] / "mine/study_0/mnist_pytorch/trial_2/eval_measurements.csv"
    faster.write_text(
        "global_step,score,accumulated_submission_time,validation/accuracy\n1,0,0,1\n"
    )
    scores = algoperf.compare(mine(tmp_path), "adamw", **study | {"trials": 1})
    assert len(register(tmp_path)) == 2 and len(results(study)) == 3
    (own,) = (each for each in scores["submissions"] if each["name"] == "mine")
    assert own["workloads"]["mnist"]["time"] == next(iter(first.values()))["time_to_target"]
    assert algoperf.score(study["experiment_dir"], output_dir=tmp_path, report=False) == scores

    algoperf.compare(mine(tmp_path, "'edited'"), "adamw", **study | {"trials": 1})
    assert len(register(tmp_path)) == 3 and "\n  mine.py was " in caplog.text
    (aside,) = study["experiment_dir"].glob(".set_aside/mine/study_0/mnist_pytorch/*")
    assert read_json(aside / "trial_2/result.json") == first["mine/study_0/mnist_pytorch/trial_2"]

    algoperf.compare(mine(tmp_path), **study)
    assert len(register(tmp_path)) == 3 and first.items() <= results(study).items()


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("os.kill(os.getpid(), 9)", "SIGKILL, as when memory runs out"),
        ("os._exit(0)", "ended early, with status 0"),
        ("raise ValueError('mine')", "ValueError: mine"),
        ("time.sleep(999)", "no progress for 30 s"),
    ],
)
@pytest.mark.slow_cases("os._exit", "raise", "sleep")
@pytest.mark.usefixtures("unsaved_figures")
def test_a_fault_costs_one_trial_which_is_tried_again(study, tmp_path, fault, error):
    command = ["compare", mine(tmp_path, fault), "--hang_sec=30", *as_flags(study)]
    (tmp_path / "armed").touch()
    assert main(command) == 1
    failed, other = results(study).values()
    assert error in failed["error"] and not other["error"]
    assert main(command) == 0
    again, same = results(study).values()
    assert again["steps_to_target"] and same == other


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_a_stopped_comparison_leaves_no_process_and_ends_as_a_whole_one(study, tmp_path, number):
    algorithm = mine(tmp_path, "time.sleep(3)")
    whole = study | {"experiment_dir": tmp_path / "whole"}
    algoperf.compare(algorithm, **whole)
    (tmp_path / "armed").touch()
    command = [sys.executable, "-m", "algoperf", "compare", algorithm, *as_flags(study)]
    with subprocess.Popen(command, env=environment(), start_new_session=True) as process:
        wait_until(lambda: not (tmp_path / "armed").exists(), 300)
        with pytest.raises(InputError, match="in use by another run"):
            algoperf.compare(algorithm, **study)
        os.killpg(process.pid, number)
    assert process.returncode == {signal.SIGINT: 130, signal.SIGKILL: -9}[number]
    wait_until(lambda: not any(map(is_running, register(tmp_path)[-1][:2])), 10)
    assert not results(study)
    algoperf.compare(algorithm, **study)
    assert curves(study) == curves(whole)
    assert eval_rows(study["experiment_dir"] / next(iter(results(study))))[-1]["preemption_count"]


@pytest.mark.slow
def test_a_crash_before_the_trial_begins_is_a_miss(study, tmp_path):
    algorithm = mine(tmp_path)
    with (tmp_path / "mine.py").open("a") as file:
        file.write("if (HERE / 'armed').exists(): (HERE / 'armed').unlink(); os._exit(3)")
    (tmp_path / "armed").touch()
    study |= {"studies": 3, "trials": 1}
    (scored,) = algoperf.compare(algorithm, **study)["submissions"]
    missed, *times = scored["workloads"]["mnist"]["studies"].values()
    assert missed is None and scored["workloads"]["mnist"]["time"] == max(times)
    algoperf.compare(algorithm, **study)
    assert all(result["steps_to_target"] for result in results(study).values())


@pytest.mark.slow
def test_pruning_keeps_the_score_and_can_be_undone(study, tmp_path):
    (tmp_path / "space.json").write_text(json.dumps([{"lr": 0.5}, {"lr": 1e-6}]))
    (tmp_path / "long.yaml").write_text(
        "base: mnist\nscales.mini: {step_hint: 3000, eval_period_steps: 50}"
    )
    study |= {"search_spaces": {"mine": tmp_path / "space.json"}}
    study |= {"workloads": tmp_path / "long.yaml"}
    algorithm = mine(tmp_path, "os.kill(os.getpid(), 9)", step=2900)
    pruned = algoperf.compare(algorithm, **study, prune=True)
    winner, loser = results(study).values()
    assert loser["outcome"] == "max_time_sec" and loser["global_step"] < 3000
    assert loser["submission_time"] >= winner["time_to_target"] and not pruned["warnings"]
    (tmp_path / "armed").touch()
    algoperf.compare(algorithm, **study)  # The pruned start's result must not hide this crash.
    assert "SIGKILL" in list(results(study).values())[1]["error"]
    whole = algoperf.compare(algorithm, **study)
    assert list(results(study).values())[1]["global_step"] == 3000
    assert pruned["submissions"][0]["score"] == whole["submissions"][0]["score"]


def test_an_edit_during_the_comparison_stops_it(study, tmp_path):
    algorithm = mine(tmp_path, "print('#', file=(HERE / 'mine.py').open('a'), flush=True)")
    (tmp_path / "armed").touch()
    with pytest.raises(InputError, match=r"mine: mine\.py has changed"):
        algoperf.compare(algorithm, **study)


def test_a_faulty_algorithm_is_refused_before_any_trial(study, tmp_path):
    path = write_submission(tmp_path / "typo.py", update="undefined")
    study |= {"check": True, "tuning_ruleset": "self", "trials": 1}
    with pytest.raises(InputError, match=r"(?s)typo, mnist: NameError.*--nocheck"):
        algoperf.compare("nadamw", path, **study)
    assert not list(study["experiment_dir"].glob("[!.]*"))


def test_a_dry_run_prints_the_plan_and_touches_nothing(study, tmp_path, caplog):
    caplog.set_level("INFO", "absl")
    study |= {"data_dir": tmp_path / "data", "studies": 3, "dry_run": True}
    assert algoperf.compare("nadamw", "muon", **study) is None
    assert "That is 12 trials, of which 0 are done" in caplog.text
    seconds = 12 * algoperf.load_workload("mnist", "pytorch", "mini").max_allowed_runtime_sec
    assert f"about {seconds:.0f} s, and 40" in caplog.text and "not prepared yet" in caplog.text
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("unsaved_figures")
def test_jax_is_chosen_by_the_algorithms(study):
    algoperf.compare("optax.adamw", **study | {"trials": 1, "scale": "smoke", "check": True})
    assert results(study)["optax.adamw/study_0/mnist_jax/trial_1"]["outcome"] == "budget_spent"


@pytest.mark.slow
def test_submitit_gives_the_same_trials(study, tmp_path, monkeypatch):
    here = study | {"experiment_dir": tmp_path / "here"}
    algoperf.compare("nadamw", **here)
    monkeypatch.setattr(slurm, "CLUSTER", "local")
    algoperf.compare("nadamw", **study, executor="slurm", slurm_partition="any")
    assert curves(study) == curves(here) and len(curves(here)) == 2
