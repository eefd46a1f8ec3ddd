"""The device flags and Slurm's variables, as far as no second process is needed."""

import os

import pytest
from support import python, runner

import algoperf
from algoperf import InputError
from algoperf.engines import placement
from algoperf.harness import launching
from algoperf.harness.settings import RunSettings

SECOND_OF_SIX_TASKS = {
    "SLURM_JOB_ID": "12",
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NUM_TASKS": "6",
    "SLURM_STEP_NUM_NODES": "3",
    "SLURM_STEP_NODELIST": "rack2-gpu[07-08,11],other",
    "SLURM_PROCID": "3",
    "SLURM_LOCALID": "1",
}


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setattr(os, "environ", {"PATH": os.environ["PATH"]})
    return os.environ


def job(**flags):
    return launching.job_to_start(RunSettings(**{"framework": "pytorch", "workload": "x"} | flags))


def test_a_task_of_srun_learns_its_place(variables):
    variables |= SECOND_OF_SIX_TASKS
    assert job() is None
    assert (placement.launched_rank(), placement.launched_world_size()) == (3, 6)
    assert (variables["LOCAL_RANK"], variables["LOCAL_WORLD_SIZE"]) == ("1", "2")
    assert variables["MASTER_ADDR"] == "rack2-gpu07"


def test_a_task_that_sees_only_its_own_gpu_takes_gpu_0(variables):
    variables |= SECOND_OF_SIX_TASKS | {"SLURM_GPUS_PER_TASK": "1"}
    assert job() is None and (variables["RANK"], variables["LOCAL_RANK"]) == ("3", "0")


def test_a_task_with_workers_of_its_own_is_a_host(variables):
    variables |= SECOND_OF_SIX_TASKS
    started = job(nproc=4)
    assert (started.hosts, started.host_rank, started.workers) == (6, 3, 4)


@pytest.mark.parametrize(
    "present",
    [{"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, SECOND_OF_SIX_TASKS | {"SLURM_PTY_PORT": "1"}],
)
def test_a_batch_script_or_a_shell_runs_alone(variables, present):
    variables |= present
    assert job() is None and placement.launched_world_size() == 1


def test_the_environment_wins_over_the_host_flags(variables):
    hosts = {"nnodes": 2, "node_rank": 1, "nproc": 1, "master_addr": "a", "master_port": 7}
    assert (job(**hosts).address, job(**hosts).port) == ("a", 7)
    variables |= {"MASTER_ADDR": "b", "MASTER_PORT": "8"}
    assert (job(**hosts).address, job(**hosts).port) == ("b", 8)


def test_several_gpus_mean_a_worker_each_in_pytorch_alone():
    assert job(num_gpus=3).workers == 3 and job(gpu_ids=[2, 0]).workers == 2
    assert job(num_gpus=1) is job(num_gpus=3, engine="dp") is None
    assert job(num_gpus=3, framework="jax") is None


def test_gpu_ids_count_within_the_visible_ones_however_often_they_are_chosen(variables):
    variables["CUDA_VISIBLE_DEVICES"] = "4,GPU-f00,6"
    for _ in range(2):
        placement.show_only((2, 1))
        assert variables["CUDA_VISIBLE_DEVICES"] == "6,GPU-f00"
    with pytest.raises(InputError, match="GPU 3 is not there"):
        placement.show_only((0, 3))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"engine": "dpp"}, "Did you mean"),
        ({"precision": "float16"}, "Unknown --precision"),
        ({"nproc": 0}, "at least 1"),
        ({"gpu_ids": "0,0"}, "distinct numbers"),
        ({"gpu_ids": "0-3"}, "distinct numbers"),
        ({"gpu_ids": "0", "num_gpus": 1}, "either"),
        ({"num_gpus": 2, "nproc": 3}, "each worker takes one"),
        ({"num_gpus": 1, "engine": "cpu"}, "uses no GPU"),
        ({"engine": "dp", "nproc": 2}, "one process"),
        ({"engine": "xla", "framework": "jax"}, "for --framework=pytorch"),
        ({"nnodes": 2}, "needs --node_rank"),
        ({"nnodes": 2, "node_rank": 2}, "counts from 0"),
        ({"nnodes": 2, "node_rank": 0, "nproc": 1}, "needs --master_addr"),
        ({"master_port": 70000}, "at least 1 and below 65535"),
        ({"max_epochs": float("nan")}, "above 0"),
    ],
)
def test_a_bad_combination_is_named(flags, message):
    with pytest.raises(InputError, match=message):
        job(**flags)


def test_each_trial_compiles_into_folders_of_its_own(own, space, seen, variables):
    flags = own(top="import os", init="seen.append(os.environ['TORCHINDUCTOR_CACHE_DIR'])")
    variables["TORCHINDUCTOR_CACHE_DIR"] = "shared"
    algoperf.run(**flags | space([{}, {}]), max_global_steps=1)
    assert len({*seen, "shared"}) == 3 and variables["TORCHINDUCTOR_CACHE_DIR"] == "shared"


@pytest.mark.parametrize(("cap", "steps"), [(None, 5), (3, 3)])
def test_max_epochs_rounds_up_to_whole_steps(flags, cap, steps):
    config = ["num_train_examples=24", "batch_size=8"]
    (result,) = algoperf.run(**flags, config=config, max_epochs=1.5, max_global_steps=cap)
    assert (result.global_step, result.outcome) == (steps, "max_global_steps")


def test_no_jax_trial_finds_compiled_code_on_disk(flags, tmp_path):
    cached = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"), placement.UNTIMED_CACHE: ""}
    cached["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    assert runner(flags | {"framework": "jax", "max_global_steps": 1}, env=cached).returncode == 0
    assert not list(tmp_path.glob("cache/*train_step*"))
    cached[placement.UNTIMED_CACHE] = str(tmp_path / "cache")
    again = flags | {"framework": "jax", "max_global_steps": 1, "overwrite": True}
    assert runner(again, env=cached).returncode == 0
    assert list(tmp_path.glob("cache/*train_step*"))


def test_a_pytorch_run_does_not_hold_later_jax_runs_to_the_cpu():
    script = """
import jax
from algoperf import engines

engines.start_engine("pytorch")
print(jax.config.jax_platforms, repr(engines.placement.unlaunched_environment()["JAX_PLATFORMS"]))
engines.start_engine("jax")
print(jax.config.jax_platforms)
"""
    environment = {"JAX_PLATFORMS": "", "ALGOPERF_JAX_PLATFORMS": ""}
    assert python("-c", script, env=environment).stdout.split() == ["cpu", "''", "None"]
