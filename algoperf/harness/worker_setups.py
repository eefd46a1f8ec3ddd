"""The environment and the imports of the pool workers whose forks run trials."""

import contextlib
import functools
import importlib
import os
import tempfile
from collections.abc import Sequence

from algoperf.definitions import workload_names
from algoperf.engines import placement
from algoperf.processes.pool import WorkerSetup

_SLOW_IMPORTS = {
    "pytorch": ("torch._dynamo", "torch.distributed.tensor"),
    "jax": ("flax.linen", "optax"),
}


def for_trials(
    cores: Sequence[int], gpus: Sequence[str], framework: str, modules: Sequence[str]
) -> WorkerSetup:
    """A worker with these cores and GPUs to itself, which imports `modules` for its forks."""
    variables = placement.unlaunched_environment() | {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
    variables.setdefault("OMP_NUM_THREADS", str(len(cores) // (len(gpus) or 1) or 1))
    if gpus:  # If an import started CUDA, no fork could use it.
        return WorkerSetup(variables, cores, functools.partial(_preload, ()))
    variables["JAX_PLATFORMS"] = variables.get("JAX_PLATFORMS") or "cpu"
    return WorkerSetup(variables, cores, _preloading(framework, modules))


def for_checks(scratch: str | os.PathLike[str], framework: str, module: str) -> WorkerSetup:
    """A worker that sees no GPU, for short trials whose seconds do not count."""
    variables = placement.unlaunched_environment() | {
        **placement.ON_THE_CPU,
        "OMP_NUM_THREADS": "1",
        # Compiling takes far longer than a few steps do, and a resumed trial need not repeat it.
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
        placement.UNTIMED_CACHE: tempfile.mkdtemp(dir=scratch),
    }
    return WorkerSetup(variables, preload=_preloading(framework, [module]))


def _preloading(framework: str, modules: Sequence[str]) -> functools.partial[None]:
    ours = f"algoperf.engines.{framework}.engine", f"algoperf.algorithms.{framework}_fitting"
    return functools.partial(_preload, (*ours, *_SLOW_IMPORTS[framework], *modules))


def _preload(modules: Sequence[str]) -> None:
    for module in modules:
        with contextlib.suppress(ImportError):  # The job that needs the module reports it.
            importlib.import_module(module)
    workload_names()  # This parses the definitions once, for all forks.
