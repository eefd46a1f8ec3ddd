"""What only a GPU can show: `make gpu-check`. It needs no network.

    python scripts/gpu_check.py [--engine=cpu] [--jobs=N] [--report=FILE] [WORKLOAD...]

In each framework that is installed, each workload runs at smoke scale in all precisions, and at
full size against the benchmark's figures; in PyTorch also compiled, and under DDP. Then, with
nothing else running, a full-size step is timed. With --engine=cpu the same code runs without a GPU.
"""

import argparse
import concurrent.futures
import functools
import importlib.metadata
import itertools
import math
import multiprocessing
import os
import platform
import re
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import algoperf
from algoperf import engines, random_utils, workloads
from algoperf.conformance.subject import Subject
from algoperf.definitions import load_definition, workload_names
from algoperf.engines import gpus
from algoperf.engines.placement import Request
from algoperf.harness.device_settings import PRECISIONS
from algoperf.loader.sources import resolve
from algoperf.processes.system import usable_cores
from algoperf.rules import FRAMEWORKS

TIMED_STEPS = 5
PACKAGES = re.compile(r"torch$|triton|jax(lib|.cuda.*)?$|flax|optax|numpy$|nvidia.(cudnn|nccl)")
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
    traits = Subject(name, framework, Path()).traits
    assert traits.batch
    batch, rng = engine.place(traits.batch(framework, True)), random_utils.PRNGKey(0)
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


def untimed_checks(names: list[str], frameworks: list[str], engine: str) -> Iterator[Check]:
    has_tf32 = engine == "gpu" and all(float(each) >= 8 for each in gpus.query("compute_cap"))
    precisions = [each for each in PRECISIONS if each != "tf32" or has_tf32]
    for name, framework in itertools.product(names, frameworks):
        where = name, framework, engine
        yield f"{name} {framework} figures", functools.partial(figures, *where)
        for precision in precisions:
            check = functools.partial(smoke, *where, precision=precision)
            yield f"{name} {framework} {precision}", check
        if framework == "pytorch" and is_compiled(name):
            yield f"{name} compiled", functools.partial(smoke, *where, torch_compile=True)
    if "pytorch" in frameworks:
        ranks = 2 if engine == "cpu" or len(gpus.visible()) > 1 else 1
        check = functools.partial(smoke, names[0], "pytorch", engine, nproc=ranks)
        yield f"{names[0]} under DDP with --nproc={ranks}", check


def is_compiled(name: str) -> bool:
    definition = load_definition(name, "smoke")
    return definition.torch_compile or definition.get("gpu", {}).get("compile_loss", False)


def attempt(check: Check) -> str:
    try:
        return f"passed  {check[0]}: {check[1]()}"
    except Exception:
        return f"FAILED  {check[0]}\n{traceback.format_exc()}"


def attempt_apart(check: Check) -> str:
    """A process each, since the two frameworks cannot share one, and a driver may kill it."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(attempt, check).result()
        except concurrent.futures.BrokenExecutor:
            return f"FAILED  {check[0]}\nIts process died."


def outcomes(checks: Iterable[Check], jobs: int) -> Iterator[str]:
    with concurrent.futures.ThreadPoolExecutor(jobs) as threads:
        yield from threads.map(attempt_apart, checks)


def machine() -> Iterator[str]:
    yield f"algoperf {algoperf.__version__}, Python {platform.python_version()}"
    yield f"{platform.platform()}, {usable_cores()} cores"
    yield f"GPUs: {', '.join(gpus.query('name')) or 'none'}; driver: {gpus.driver_version()}"
    versions = {f"{each.name} {each.version}" for each in importlib.metadata.distributions()}
    yield ", ".join(sorted(each for each in versions if PACKAGES.match(each.split()[0])))
    for framework in itertools.filterfalse(engines.is_installed, FRAMEWORKS):
        yield f"skipped {framework}, which is not installed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--engine", choices=("gpu", "cpu"), default="gpu")
    parser.add_argument("--jobs", type=int, default=min(8, usable_cores()))
    parser.add_argument("--report", type=Path, default=Path("gpu_report.txt"))
    options = parser.parse_args()
    definitions = map(load_definition, workload_names())
    names = options.workloads or sorted({each.base_name for each in definitions if "code" in each})
    os.environ.update(
        XLA_PYTHON_CLIENT_PREALLOCATE="false", OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1"
    )

    if not (frameworks := list(filter(engines.is_installed, FRAMEWORKS))):
        parser.error("this Python has neither framework. Choose another: make gpu-check PYTHON=...")
    untimed = untimed_checks(names, frameworks, options.engine)
    timed: list[Check] = [
        (f"{name} {framework} step", functools.partial(step_time, name, framework, options.engine))
        for name, framework in itertools.product(names, frameworks)
    ]
    began, failures = time.perf_counter(), 0
    # A line at a time, so that a check that hangs leaves the report of those before it.
    with options.report.open("w", buffering=1) as report:

        def say(line: str) -> None:
            print(line, flush=True)
            print(line.replace(f"{Path.home()}/", "~/"), file=report)

        for line in itertools.chain(machine(), outcomes(untimed, options.jobs), outcomes(timed, 1)):
            failures += line.startswith("FAILED")
            say(line)
        say(f"{failures} failed, in {time.perf_counter() - began:.0f} s")
    print(f"Report: {options.report}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
