"""Measures how fast an optimizer trains networks. docs/api.md lists what is public."""

import importlib
from typing import TYPE_CHECKING, Any

from algoperf.errors import InputError

if TYPE_CHECKING:
    from algoperf.harness.runner import run
    from algoperf.workloads import load_workload

__version__ = "0.1.0"
__all__ = ["InputError", "load_workload", "run"]

# Loaded on first use, so that `--help` does not wait for NumPy.
_LAZY = {"load_workload": "algoperf.workloads", "run": "algoperf.harness.runner"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'algoperf' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
