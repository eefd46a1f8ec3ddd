"""Each framework has an engine, which handles its devices, processes and collectives."""

import importlib.util

from algoperf.engines.base import Engine
from algoperf.engines.placement import Request, show_only
from algoperf.errors import InputError, missing_extra, require_choice
from algoperf.rules import FRAMEWORKS

_PACKAGES = {"pytorch": ("torch", "wrapt"), "jax": ("jax", "flax", "optax")}
_active = "pytorch"


def select_framework(framework: str) -> None:
    """Checks that the framework is installed, and makes `random_utils` give keys for it."""
    global _active
    require_choice("framework", framework, FRAMEWORKS)
    for package in _PACKAGES[framework]:
        if importlib.util.find_spec(package) is None:
            raise missing_extra(package, framework)
    _active = framework


def is_installed(framework: str) -> bool:
    return all(map(importlib.util.find_spec, _PACKAGES[framework]))


def active_framework() -> str:
    return _active


def workers_a_host(framework: str, engine: str, gpus: int, hosts: int) -> int | None:
    """How many processes to start on each host, or None if this process trains alone."""
    if framework == "jax":  # One process drives all the GPUs of its host.
        return 1 if hosts > 1 else None
    if engine == "ddp" or hosts > 1 or (gpus > 1 and engine != "dp"):
        select_framework(framework)
        from algoperf.engines.pytorch.process import count_gpus

        return gpus or (engine != "cpu" and count_gpus()) or 1
    return None


def start_engine(framework: str, request: Request | None = None) -> Engine:
    """Imports the framework, and joins the other processes if a launcher started several."""
    select_framework(framework)
    request = request or Request()
    if request.gpu_ids:
        show_only(request.gpu_ids)
    if framework == "jax":
        from algoperf.engines.jax.engine import JaxEngine

        return JaxEngine(request)
    if request.engine == "xla":
        if importlib.util.find_spec("torch_xla") is None:
            raise InputError(
                "--engine=xla needs torch_xla, and the torch of the same version. In an "
                "environment of its own, run: pip install torch==2.9.0 torch_xla==2.9.0"
            )
        from algoperf.engines.pytorch.xla import XlaEngine

        return XlaEngine(request)
    from algoperf.engines.pytorch.engine import PytorchEngine

    return PytorchEngine(request)
