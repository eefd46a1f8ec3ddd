"""Every layout of devices and hosts, with real processes on loopback."""

import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
from support import (
    as_flags,
    both_frameworks,
    environment,
    eval_rows,
    free_port,
    is_running,
    read_json,
    runner,
    wait_until,
    without_times,
)

import algoperf
from algoperf import InputError


@pytest.fixture
def start():
    """Starts `algoperf run` in the background, and ends whatever a failed test leaves running."""
    started = []

    def start(flags, **env):
        command = [sys.executable, "-m", "algoperf", "run", *as_flags(flags)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen(command, env=environment(**env), **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def finish(*processes):
    outputs = [process.communicate(timeout=400)[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes), outputs
    return outputs


def folder(flags):
    run = f"{flags['experiment_name']}/mnist_{flags['framework']}"
    return flags["experiment_dir"] / run / "trial_1"


def curve(flags):
    return without_times(eval_rows(folder(flags)))


def on_two_hosts(start, flags, nproc):
    meeting = {"nnodes": 2, "master_addr": "127.0.0.1", "master_port": free_port(), "nproc": nproc}
    return [start(flags | meeting | {"node_rank": host}) for host in (0, 1)]


def as_slurm_tasks(start, *flags):
    step = {"NUM_TASKS": len(flags), "NUM_NODES": 1, "NODELIST": "node[07-09,12],other", "ID": 0}
    shared = {f"SLURM_STEP_{name}": str(value) for name, value in step.items()}
    shared |= {"SLURM_JOB_ID": "1", "MASTER_PORT": str(free_port())}
    return [
        start(own, SLURM_PROCID=str(task), SLURM_LOCALID=str(task), **shared)
        for task, own in enumerate(flags)
    ]


LAYOUTS = {
    "4 ranks": lambda start, flags: [start(flags | {"nproc": 4})],
    "2 hosts of 2 ranks": lambda start, flags: on_two_hosts(start, flags, 2),
    "2 hosts": lambda start, flags: on_two_hosts(start, flags, None),
    "2 ranks": lambda start, flags: [start(flags | {"nproc": 2})],
    "2 tasks": lambda start, flags: as_slurm_tasks(start, flags, flags),
    "2 devices": lambda start, flags: [start(flags, JAX_NUM_CPU_DEVICES="2")],
    "dp": lambda start, flags: [start(flags | {"engine": "dp"})],
    "ddp": lambda start, flags: [start(flags | {"engine": "ddp"})],
}


@pytest.mark.parametrize(
    ("framework", "layout", "engine", "ranks", "devices"),
    [
        ("pytorch", "4 ranks", "ddp", 4, 4),
        ("pytorch", "2 hosts of 2 ranks", "ddp", 4, 4),
        ("pytorch", "2 tasks", "ddp", 2, 2),
        ("pytorch", "dp", "dp", 1, 1),
        ("pytorch", "ddp", "ddp", 1, 1),
        ("jax", "2 devices", "dp", 1, 2),
        ("jax", "2 ranks", "ddp", 2, 2),
        ("jax", "2 hosts", "ddp", 2, 2),
    ],
)
@pytest.mark.slow_cases("hosts", "tasks", "4 ranks", "pytorch-ddp")
def test_a_layout_trains_as_one_device_does(
    flags, start, framework, layout, engine, ranks, devices
):
    flags |= {"framework": framework, "hparams": "learning_rate=0.01"}
    alone = flags | {"experiment_name": "alone"}
    algoperf.run(**alone)
    outputs = finish(*LAYOUTS[layout](start, flags))

    assert curve(flags) == [pytest.approx(row, rel=1e-5) for row in curve(alone)]
    assert curve(flags)[-1]["train/loss"] < 0.95 * curve(flags)[0]["train/loss"]
    about = read_json(folder(flags) / "meta_data_0.json")
    assert (about["engine"], about["world_size"], about["device_count"]) == (engine, ranks, devices)
    assert "".join(outputs).count("Logs: ") == 1
    assert len(list(folder(flags).glob("events.*"))) == 1
    for rank in range(ranks):
        log = (folder(flags) / f"rank_{rank}.log").read_text()
        assert f"Rank {rank} of {ranks}" in log and "Trial 1, seed 0" in log


@pytest.mark.slow
def test_two_hosts_share_out_each_global_batch_in_rank_order(own, start, tmp_path):
    flags = own(
        top="import os, numpy",
        update=f"""
            name = "_".join(os.environ.get(n, "0") for n in ("WORLD_SIZE", "RANK"))
            numpy.save(f"{tmp_path}/{{name}}_{{global_step}}", batch["inputs"])
        """,
    )
    algoperf.run(**flags | {"experiment_name": "alone"})
    finish(*on_two_hosts(start, flags, 2))
    for step in range(int(curve(flags)[-1]["global_step"])):
        shares = [np.load(tmp_path / f"4_{rank}_{step}.npy") for rank in range(4)]
        assert np.array_equal(np.concatenate(shares), np.load(tmp_path / f"0_0_{step}.npy"))


@both_frameworks
@pytest.mark.slow
def test_a_run_goes_on_with_fewer_ranks_and_with_more(flags, framework):
    flags |= {"framework": framework, "hparams": "learning_rate=0.01"}
    alone = flags | {"experiment_name": "alone"}
    algoperf.run(**alone)
    (stopped,) = algoperf.run(**flags, nproc=2, max_global_steps=4)
    assert (stopped.global_step, stopped.provenance["world_size"]) == (4, 2)
    algoperf.run(**flags, resume_last_run=True, max_global_steps=8)
    (result,) = algoperf.run(**flags, resume_last_run=True, nproc=2)
    assert curve(flags) == [pytest.approx(row, rel=1e-5) for row in curve(alone)]
    assert [row["preemption_count"] for row in eval_rows(result.folder)] == [0, 0, 1, 2]
    assert "resumed on another number of devices" in result.provenance["unofficial_because"]


@pytest.mark.parametrize(
    ("init", "before", "after"),
    [("os.environ.get('RANK')", 2, None), ("model_params", None, 2)],
    ids=["a shard", "the wrapper"],
)
@pytest.mark.slow_cases("wrapper")
def test_state_that_depends_on_the_ranks_does_not_move(own, init, before, after):
    flags = own(top="import os", init=f"optimizer_state['own'] = {init}")
    algoperf.run(**flags, nproc=before, max_global_steps=4)
    with pytest.raises(InputError, match="depends on their number"):
        algoperf.run(**flags, nproc=after, resume_last_run=True)


@both_frameworks
@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("os.kill(os.getpid(), 9)", 1, "Rank 1 was ended by SIGKILL"),
        ("raise ValueError('mine')", 1, "ValueError: mine"),
        ("os.kill(os.getppid(), 15); time.sleep(2)", 143, "Saved. To go on"),
        ("os.kill(os.getppid(), 9); time.sleep(60)", -signal.SIGKILL, ""),
    ],
    ids=["rank killed", "rank raises", "launcher told to stop", "launcher killed"],
)
@pytest.mark.slow_cases("killed-jax", "launcher killed", "stop-pytorch", "raises")
def test_a_fault_ends_the_whole_job(own, start, tmp_path, framework, fault, status, message):
    flags = own(
        top="import os, pathlib, time",
        init=f"pathlib.Path(r'{tmp_path}', f'{{os.getpid()}}.pid').touch()",
        update=f"""
            if global_step == 5 and os.environ.get("RANK") == "1":
                pathlib.Path(r"{tmp_path}", "struck").touch()
                {fault}
        """,
    ) | {"framework": framework}
    job = start(flags | {"nproc": 2})
    wait_until((tmp_path / "struck").exists, 300)
    pids = [int(path.stem) for path in tmp_path.glob("*.pid")]
    wait_until(lambda: job.poll() is not None and not any(map(is_running, pids)), 30)
    output = job.communicate()[0]
    assert (job.returncode, len(pids)) == (status, 2) and message in output, output
    assert "ChildFailedError" not in output
    (resumed,) = algoperf.run(**flags, resume_last_run=True)
    assert resumed.outcome == "budget_spent"
    assert eval_rows(resumed.folder)[1]["preemption_count"] == 0


@both_frameworks
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nproc": 2, "master_port": "busy"}, "is in use"),
        ({"nproc": 2, "config": "batch_size=7"}, "does not divide among 2 devices"),
        ({"gpu_ids": "97"}, "GPU 97 is not there"),
        ({"engine": "gpu"}, "finds no GPU"),
    ],
    ids=["port", "batch", "id", "no GPU"],
)
@pytest.mark.slow_cases("batch-jax")
def test_bad_input_gets_one_message(flags, framework, change, message):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        if "master_port" in change:
            change = change | {"master_port": busy.getsockname()[1]}
        hidden = {"CUDA_VISIBLE_DEVICES": ""} if "engine" in change else {}
        refused = runner(flags | change | {"framework": framework}, env=hidden)
    assert refused.returncode == 2 and "Traceback" not in refused.stderr, refused.stderr
    assert refused.stderr.count("Error") == 1 and message in refused.stderr, refused.stderr


def test_a_host_that_meets_no_other_says_so(flags):
    meeting = {"nnodes": 2, "node_rank": 0, "master_addr": "127.0.0.1", "master_port": free_port()}
    refused = runner(flags | meeting | {"dist_timeout_sec": 1})
    assert refused.returncode == 2 and "did not meet at 127.0.0.1" in refused.stderr
    assert "Traceback" not in refused.stderr


def test_tasks_that_run_different_things_are_refused(flags, start):
    tasks = as_slurm_tasks(start, flags, flags | {"rng_seed": 1})
    assert "Rank 0 has rng_seed 0, but rank 1 has 1" in tasks[0].communicate(timeout=300)[0]


@pytest.mark.slow
def test_jax_hosts_with_unequal_devices_are_refused(flags, start):
    flags |= {"framework": "jax", "nnodes": 2, "master_addr": "127.0.0.1"}
    flags |= {"master_port": free_port()}
    hosts = [start(flags | {"node_rank": n}, JAX_NUM_CPU_DEVICES=str(n + 1)) for n in (0, 1)]
    for host in hosts:
        assert "the same number of devices, not [1, 2]" in host.communicate(timeout=300)[0]
        assert host.returncode


@pytest.mark.parametrize(("ranks", "placed"), [(1, 16), (2, 1)])
def test_only_a_single_rank_makes_batches_ahead(own, ranks, placed):
    flags = own(
        top="""
            from algoperf.data import stream
            from algoperf.engines.pytorch.engine import PytorchEngine
            stream._BURST_SEC, place, placed = 1e9, PytorchEngine.place, []
            PytorchEngine.place = lambda self, batch: placed.append(1) or place(self, batch)
        """,
        init="placed.clear()",
        update=f"assert len(placed) - 1 == {placed}, len(placed)  # One is a rehearsal.",
    )
    finished = runner(flags | {"max_global_steps": 1}, ranks=ranks)
    assert finished.returncode == 0, finished.stderr
