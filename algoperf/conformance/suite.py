"""Runs the conformance checks on a workload."""

import dataclasses
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from algoperf import engines
from algoperf.conformance import figure_checks, model_checks, run_checks
from algoperf.conformance.compare import MismatchError, NotApplicableError
from algoperf.conformance.subject import Subject
from algoperf.definitions import load_definition
from algoperf.errors import InputError, require_choice

CHECKS: dict[str, Callable[[Subject], str]] = {
    check.__name__: check
    for check in (
        figure_checks.parameters,
        figure_checks.initial_spread,
        figure_checks.figures,
        model_checks.frameworks,
        model_checks.batch_norm,
        model_checks.dropout,
        model_checks.steady_shapes,
        run_checks.eval_batch_size,
        run_checks.ranks,
        run_checks.resume,
    )
}


@dataclasses.dataclass(frozen=True)
class Finding:
    check: str
    outcome: Literal["passed", "failed", "skipped"]
    detail: str


def check_conformance(
    workload: str, framework: str, checks: Sequence[str] | None = None
) -> list[Finding]:
    """Runs the named checks, or all of them, on one workload. It needs no data."""
    return list(findings(workload, framework, checks))


def findings(workload: str, framework: str, checks: Sequence[str] | None) -> Iterator[Finding]:
    names = [checks] if isinstance(checks, str) else checks or CHECKS
    for name in names:
        require_choice("check", name, CHECKS)
    load_definition(workload)
    engines.select_framework(framework)
    with tempfile.TemporaryDirectory() as scratch:
        subject = Subject(workload, framework, Path(scratch))
        for name in names:
            yield _run(name, subject)


def _run(name: str, subject: Subject) -> Finding:
    try:
        return Finding(name, "passed", CHECKS[name](subject))
    except NotApplicableError as reason:
        return Finding(name, "skipped", str(reason))
    except (MismatchError, InputError) as problem:
        return Finding(name, "failed", str(problem))
    except Exception:
        return Finding(name, "failed", traceback.format_exc())
