"""One engine a framework: devices, processes, collectives, and state in and out."""

import importlib.util

from algoperf.engines.base import Engine
from algoperf.errors import missing_extra, require_choice
from algoperf.rules import FRAMEWORKS

_PACKAGES = {"pytorch": ("torch", "wrapt"), "jax": ("jax", "flax", "optax")}
_active = "pytorch"


def select_framework(framework: str) -> None:
    """Checks that it is installed, and makes it the one whose keys `random_utils` gives."""
    global _active
    require_choice("framework", framework, FRAMEWORKS)
    for package in _PACKAGES[framework]:
        if importlib.util.find_spec(package) is None:
            raise missing_extra(package, framework)
    _active = framework


def active_framework() -> str:
    return _active


def start_engine(framework: str, allow_tf32: bool = False) -> Engine:
    """Imports the framework, and joins the other processes if a launcher started several."""
    select_framework(framework)
    if framework == "jax":
        from algoperf.engines.jax_engine import JaxEngine

        return JaxEngine(allow_tf32)
    from algoperf.engines.pytorch_engine import PytorchEngine

    return PytorchEngine(allow_tf32)
