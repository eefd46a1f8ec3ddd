"""What only a GPU can show: `make gpu-check`. It needs no network.

    python scripts/gpu_check.py [--engine=cpu] [--jobs=N] [WORKLOAD...]

Each workload runs at smoke scale in both frameworks and all precisions, and at full size against
the benchmark's figures; PyTorch also under DDP with one rank, and compiled. Then, with nothing
else running, a full-size step is timed. With --engine=cpu the same code runs without a GPU.
"""

import argparse
import concurrent.futures
import functools
import math
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import algoperf
from algoperf import engines, random_utils, workloads
from algoperf.conformance.subject import Subject
from algoperf.definitions import load_definition, workload_names
from algoperf.engines.placement import Request
from algoperf.harness.device_settings import PRECISIONS
from algoperf.harness.sources import resolve
from algoperf.rules import FRAMEWORKS
from algoperf.system import usable_cores

TIMED_STEPS = 5
Check = tuple[str, Callable[[], str]]


class _Point(NamedTuple):
    learning_rate: float


def smoke(workload: str, framework: str, engine: str, /, **flags: Any) -> str:
    with tempfile.TemporaryDirectory() as folder:
        flags = {"engine": engine, "data_dir": folder, "experiment_dir": folder} | flags
        (result,) = algoperf.run(framework=framework, workload=workload, scale="smoke", **flags)
    if result.error or result.outcome == "diverged" or not math.isfinite(result.best_value or 0):
        raise RuntimeError(result.error or f"{result.outcome}, best value {result.best_value}")
    return f"{result.global_step} steps"


def figures(workload: str, framework: str, engine: str) -> str:
    engines.start_engine(framework, Request(engine=engine, precision="fp32"))
    (finding,) = algoperf.check_conformance(workload, framework, ["figures"])
    if finding.outcome == "failed":
        raise RuntimeError(finding.detail)
    return finding.detail


def step_time(name: str, framework: str, engine_name: str) -> str:
    """AdamW on the full-size model, with the few examples of the benchmark's figures."""
    engine = engines.start_engine(framework, Request(engine=engine_name, allow_tf32=True))
    row = Subject(name, framework, Path()).row
    assert row.batch
    batch, rng = engine.place(row.batch(framework, True)), random_utils.PRNGKey(0)
    workload = workloads.build_workload(load_definition(name), framework)
    adamw = resolve("adamw", framework).load()
    point = _Point(learning_rate=1e-4)
    params, model_state = workload.init_model_fn(rng)
    state = adamw.init_optimizer_state(workload, params, model_state, point, rng)
    seconds = []
    for step in range(1 + TIMED_STEPS):
        began = time.perf_counter()
        state, params, model_state = adamw.update_params(
            workload=workload,
            current_param_container=params,
            model_state=model_state,
            hyperparameters=point,
            batch=batch,
            optimizer_state=state,
            global_step=step,
            rng=rng,
        )
        engine.wait()
        seconds.append(time.perf_counter() - began)
    return (
        f"{1e3 * statistics.median(seconds[1:]):.1f} ms, after a first step of {seconds[0]:.1f} s"
    )


def untimed_checks(names: list[str], engine: str) -> Iterator[Check]:
    precisions = [each for each in PRECISIONS if each != "tf32" or engine == "gpu"]
    for name in names:
        for framework in FRAMEWORKS:
            where = name, framework, engine
            yield f"{name} {framework} figures", functools.partial(figures, *where)
            for precision in precisions:
                check = functools.partial(smoke, *where, precision=precision)
                yield f"{name} {framework} {precision}", check
    run = functools.partial(smoke, names[0], "pytorch", engine)
    backend = "nccl" if engine == "gpu" else "gloo"
    yield f"{backend} with one rank", functools.partial(run, nproc=1, dist_backend=backend)
    yield "torch.compile", functools.partial(run, torch_compile=True, config="torch_compile=true")


def attempt(check: Check) -> bool:
    try:
        print(f"passed  {check[0]}: {check[1]()}", flush=True)
    except Exception:
        print(f"FAILED  {check[0]}\n{traceback.format_exc()}", flush=True)
        return False
    return True


def count_failures(checks: list[Check], jobs: int) -> int:
    # A process each, since the two frameworks cannot share one.
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(jobs, spawn, max_tasks_per_child=1) as pool:
        return list(pool.map(attempt, checks)).count(False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--engine", choices=("gpu", "cpu"), default="gpu")
    parser.add_argument("--jobs", type=int, default=min(8, usable_cores()))
    options = parser.parse_args()
    definitions = map(load_definition, workload_names())
    names = options.workloads or sorted({each.base_name for each in definitions if "code" in each})
    os.environ.update(
        XLA_PYTHON_CLIENT_PREALLOCATE="false", OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1"
    )

    began = time.perf_counter()
    failures = count_failures(list(untimed_checks(names, options.engine)), options.jobs)
    timed: list[Check] = [
        (f"{name} {framework} step", functools.partial(step_time, name, framework, options.engine))
        for name in names
        for framework in FRAMEWORKS
    ]
    failures += count_failures(timed, jobs=1)
    print(f"{failures} failed, in {time.perf_counter() - began:.0f} s")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
