"""Measures how fast an optimizer trains networks. docs/api.md lists what is public."""

import importlib
from typing import TYPE_CHECKING, Any

from algoperf.errors import InputError
from algoperf.version import __version__

if TYPE_CHECKING:
    from algoperf.comparison.api import compare
    from algoperf.comparison.calibration.procedure import calibrate
    from algoperf.conformance.suite import check_conformance
    from algoperf.costing.procedure import cost
    from algoperf.harness.api import run
    from algoperf.preflight.checking import check
    from algoperf.scoring.scorer import score
    from algoperf.workloads import load_workload
    from algoperf.workloads.conversion import weights_to_jax, weights_to_pytorch

__all__ = [
    "InputError",
    "__version__",
    "calibrate",
    "check",
    "check_conformance",
    "compare",
    "cost",
    "load_workload",
    "run",
    "score",
    "weights_to_jax",
    "weights_to_pytorch",
]

# Loaded on first use, so that `--help` does not wait for NumPy.
_LAZY = {
    "calibrate": "algoperf.comparison.calibration.procedure",
    "check": "algoperf.preflight.checking",
    "check_conformance": "algoperf.conformance.suite",
    "compare": "algoperf.comparison.api",
    "cost": "algoperf.costing.procedure",
    "load_workload": "algoperf.workloads",
    "run": "algoperf.harness.api",
    "score": "algoperf.scoring.scorer",
    "weights_to_jax": "algoperf.workloads.conversion",
    "weights_to_pytorch": "algoperf.workloads.conversion",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'algoperf' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
