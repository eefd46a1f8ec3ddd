"""Plans a check, and shares its parts among processes that see no GPU."""

import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from algoperf import engines
from algoperf.definitions import load_definition, workload_names
from algoperf.errors import InputError
from algoperf.harness import resolution, worker_setups
from algoperf.loader import sources
from algoperf.preflight import parts
from algoperf.preflight.findings import Finding, Problem
from algoperf.preflight.parts import BATCH_SIZES, LOADING, SEARCH_SPACE
from algoperf.preflight.settings import CheckSettings
from algoperf.processes.pool import JobCrashError, Pool
from algoperf.processes.system import usable_cores
from algoperf.tuning import hyperparameters

_MOST_WORKERS = 4
_CRASH_CURE = "Look for a call of exit, a crash in compiled code, or a lack of memory."


def check(submission: str | os.PathLike[str], **flags: Any) -> list[Finding]:
    """Tries a submission on every workload. The keywords are the flags of `algoperf check`."""
    return run_checks(CheckSettings(submission_path=os.fspath(submission), **flags))


def run_checks(
    settings: CheckSettings, on_finding: Callable[[Finding], None] = lambda _: None
) -> list[Finding]:
    plan = _workloads_by_framework(settings)
    found = []
    with tempfile.TemporaryDirectory(prefix="algoperf-check-") as scratch:
        for framework, workloads in plan.items():
            for finding in _findings(settings, framework, workloads, Path(scratch)):
                on_finding(finding)
                found.append(finding)
    return found


def _frameworks(settings: CheckSettings) -> list[str]:
    """Also refuses whatever is wrong with the command rather than with the submission."""
    name = settings.optimizer or settings.submission_path
    if not name:
        raise InputError("Name a submission, as in `algoperf check path/to/mine.py`. See --help.")
    frameworks = [settings.framework] if settings.framework else sources.frameworks_of(name)
    if not frameworks:
        raise InputError(f"The code of {name} does not tell its framework. Give --framework.")
    if len(frameworks) > 1:
        frameworks = list(filter(engines.is_installed, frameworks)) or frameworks
    for framework in frameworks:
        for_run = settings.for_run(framework, "any")
        engines.select_framework(framework)
        hyperparameters.read(resolution.tuning_of(for_run), resolution.source_of(for_run))
    return frameworks


def _workloads_by_framework(settings: CheckSettings) -> dict[str, dict[str, str]]:
    """Maps what the user wrote to each workload's name, in each framework that it exists in."""
    named, frameworks = settings.named_workloads, _frameworks(settings)
    plan: dict[str, dict[str, str]] = {framework: {} for framework in frameworks}
    for written in named or workload_names():
        definition = load_definition(written, "smoke", settings.rules)
        if not named and definition.name != definition.base_name:
            continue
        only = definition.get("framework")
        if only and only not in frameworks:
            raise InputError(
                f"{written} is written in {only}, but the check is in {frameworks[0]}. Drop it "
                "from --workloads."
            )
        for framework in [only] if only else frameworks:
            plan[framework][written] = definition.name
    return {framework: workloads for framework, workloads in plan.items() if workloads}


def _findings(
    settings: CheckSettings, framework: str, workloads: dict[str, str], scratch: Path
) -> Iterator[Finding]:
    def check_subject(subject: str) -> list[Finding]:
        try:
            problems = pool.call_in_fork(parts.problems, settings, framework, subject, scratch)
        except JobCrashError as crash:
            ending, last_output = crash.args
            problems = [Problem("failed", ending, _CRASH_CURE, last_output)]
        name = workloads.get(subject, subject)
        return [Finding(framework, name, *fields) for fields in problems or [Problem("passed", "")]]

    count = min(_MOST_WORKERS, len(workloads), usable_cores())
    setups = [worker_setups.for_checks(scratch, framework, parts.__name__) for _ in range(count)]
    with Pool(setups) as pool:
        subjects = [LOADING, SEARCH_SPACE, BATCH_SIZES, *workloads]
        for found in pool.threads.map(check_subject, subjects):
            yield from found
            # After a failure in these, every workload would only repeat the error.
            is_fatal = found[0].subject in (LOADING, SEARCH_SPACE)
            if is_fatal and any(finding.status == "failed" for finding in found):
                return
