"""Starts the product as a user would, and reads what it leaves behind."""

import contextlib
import csv
import functools
import json
import os
import subprocess
import sys
import textwrap
import time
import zipfile
from pathlib import Path

import pytest
import warm_python

from algoperf.processes.ports import free_port

ROOT = Path(__file__).parents[2]
ASSETS = ROOT / "tests" / "assets"
HELPERS = Path(__file__).parent
DATA_DIR = ROOT / ".cache" / "data"
SHARED = ROOT.parent / "shared"
_PATIENCE_SEC = 300
MAY_FORK = sys.platform == "linux"
FRAMEWORKS = ("pytorch", "jax")
TIME_COLUMNS = {
    "score",
    "accumulated_submission_time",
    "accumulated_data_selection_time",
    "accumulated_eval_time",
    "accumulated_logging_time",
    "accumulated_resume_time",
    "total_duration",
    "preemption_count",
}
# NAdamW's on the mini workloads, as docs/reference/mini.md lists them.
TUNED_RATES = {
    "criteo1tb": 0.0175,
    "fastmri": 0.00131,
    "finewebedu_lm": 0.00311,
    "imagenet_resnet": 0.00553,
    "imagenet_vit": 0.00311,
    "librispeech_conformer": 0.00311,
    "librispeech_deepspeech": 0.00983,
    "ogbg": 0.00175,
    "wmt": 0.00233,
}

both_frameworks = pytest.mark.parametrize("framework", FRAMEWORKS)


def shared(path):
    """A file that is not part of the project. Without it, the test is skipped."""
    if not (SHARED / path).exists():
        pytest.skip(f"{SHARED / path} is absent")
    return SHARED / path


def environment(**extra):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    fixed = {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    return {**os.environ, **fixed, **extra}


def smoke_flags(folder):
    """A smoke run of the bundled NAdamW, with its logs under `folder`."""
    return {
        "framework": "pytorch",
        "workload": "mnist",
        "scale": "smoke",
        "data_dir": DATA_DIR,
        "experiment_dir": folder / "experiments",
        "experiment_name": "test",
        "rng_seed": 0,
    }


def as_flags(flags):
    return [
        f"--{name}={value}"
        for name, values in flags.items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    ]


@functools.cache
def _server(framework):
    return warm_python.Server(framework, environment())


def python(*arguments, env=None, ranks=1, preloaded=None, **options):
    """Runs Python to its end; with several ranks, under torchrun.

    If `preloaded` names a framework, the process is forked with that already imported, which
    saves seconds. A test of start-up, of imports or of the hash seed must leave it out.
    """
    arguments, env = [*map(str, arguments)], env or {}
    can_fork = MAY_FORK and warm_python.can_set(env) and options.keys() <= {"cwd"}
    if preloaded and can_fork:
        cwd = os.path.abspath(options.get("cwd", "."))
        program = arguments, environment(**env), cwd, _PATIENCE_SEC, ranks, free_port()
        return _server(preloaded).run(warm_python.Program(*program))
    launcher = []
    if ranks > 1:
        launcher = ["-m", "torch.distributed.run", f"--nproc_per_node={ranks}"]
        launcher += ["--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    return subprocess.run(
        [sys.executable, *launcher, *arguments],
        env=environment(**env),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=_PATIENCE_SEC,
        **options,
    )


def runner(flags, **options):
    """Runs submission_runner.py. With `preloaded=None`, it starts as a user's command does."""
    options.setdefault("preloaded", flags.get("framework"))
    return python(ROOT / "submission_runner.py", *as_flags(flags), **options)


def is_running(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, 0)
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
        return bool(state) and not state.startswith(b"Z")
    return False


def wait_until(condition, seconds):
    for _ in range(10 * seconds):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail(f"Not within {seconds} s")


def read_rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def eval_rows(trial_folder):
    rows = read_rows(trial_folder / "eval_measurements.csv")
    return [{name: float(cell) for name, cell in row.items() if cell} for row in rows]


def without_times(rows):
    return [{name: cell for name, cell in row.items() if name not in TIME_COLUMNS} for row in rows]


def curve(folder):
    return without_times(eval_rows(folder))


def read_json(path):
    return json.loads(path.read_text())


def checkpoint_steps(trial_folder):
    return sorted(int(path.name.split("_")[1]) for path in trial_folder.glob("checkpoint_*"))


def final_arrays(trial_folder):
    """The content of every array in the last checkpoint: weights, optimizer state, generators."""
    with zipfile.ZipFile(trial_folder / f"checkpoint_{checkpoint_steps(trial_folder)[-1]}") as file:
        return {name: file.read(name) for name in file.namelist() if name.endswith(".npy")}


def write_submission(path, top="", init="", select="", update="", prepare=None, batch_size=16):
    """A submission that trains nothing, but for the statements given."""

    def body(code):
        return textwrap.indent(textwrap.dedent(code).strip("\n"), "    ")

    shared_arguments = (
        "workload, current_param_container, current_params_types, model_state, hyperparameters, "
        "loss_type, optimizer_state, eval_results, global_step, rng"
    )
    returned = "    return optimizer_state, current_param_container, model_state"
    lines = [
        "from algoperf import spec",
        f"def get_batch_size(workload_name):\n    return {batch_size}",
        "def init_optimizer_state(workload, model_params, model_state, hyperparameters, rng):",
        "    optimizer_state = {}",
        body(init),
        "    return optimizer_state",
        "def data_selection(workload, input_queue, optimizer_state, current_param_container,",
        "                   model_state, hyperparameters, global_step, rng):",
        body(select),
        "    return next(input_queue)",
        f"def update_params({shared_arguments}, batch, train_state):",
        body(update),
        returned,
    ]
    if prepare is not None:
        lines += [f"def prepare_for_eval({shared_arguments}):", body(prepare), returned]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([*lines, textwrap.dedent(top)]))
    return path
