"""Plans a check, and shares its parts among processes that see no GPU."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from algoperf import engines
from algoperf.definitions import load_definition, workload_names
from algoperf.engines import placement
from algoperf.errors import InputError
from algoperf.harness import runner
from algoperf.loader import sources
from algoperf.preflight.findings import Finding, Problem
from algoperf.preflight.settings import CheckSettings
from algoperf.preflight.worker import BATCH_SIZES, LOADING, SEARCH_SPACE
from algoperf.processes.system import usable_cores
from algoperf.tuning import hyperparameters

_MOST_WORKERS = 4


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
    """Refuses, on the way, whatever is wrong with the command rather than with the submission."""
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
        hyperparameters.read(for_run, runner.source_of(for_run))
    return frameworks


def _workloads_by_framework(settings: CheckSettings) -> dict[str, dict[str, str]]:
    """Each workload's name, by what the user wrote. One's own may exist in one framework only."""
    named, frameworks = settings.named_workloads, _frameworks(settings)
    plan: dict[str, dict[str, str]] = {framework: {} for framework in frameworks}
    for written in named or workload_names():
        definition = load_definition(written, "smoke", settings.rules)
        if not named and ("code" not in definition or definition.name != definition.base_name):
            continue
        if "code" not in definition:
            raise InputError(f"This release cannot run {written}. Drop it from --workloads.")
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
    idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()

    def ask(subject: str) -> list[Finding]:
        worker = idle.get()
        try:
            problems = worker.ask([vars(settings), framework, subject, str(scratch)])
        finally:
            idle.put(worker)
        name = workloads.get(subject, subject)
        return [Finding(framework, name, *each) for each in problems or [Problem("passed", "")]]

    count = min(_MOST_WORKERS, len(workloads), usable_cores())
    with ThreadPoolExecutor(count) as pool, contextlib.ExitStack() as scope:
        for _ in range(count):
            idle.put(scope.enter_context(contextlib.closing(_Worker(scratch))))
        scope.callback(pool.shutdown, wait=False, cancel_futures=True)
        subjects = [LOADING, SEARCH_SPACE, BATCH_SIZES, *workloads]
        for found in pool.map(ask, subjects):
            yield from found
            # Every workload would only repeat the error.
            is_fatal = found[0].subject in (LOADING, SEARCH_SPACE)
            if is_fatal and any(each.status == "failed" for each in found):
                return


class _Worker:
    def __init__(self, scratch: Path) -> None:
        self._log = tempfile.TemporaryFile("w+", errors="replace", dir=scratch)  # noqa: SIM115
        self._environment = placement.environment_for_checks(tempfile.mkdtemp(dir=scratch))
        self._process: subprocess.Popen[str] | None = None
        self._is_closed = False

    def ask(self, job: list[Any]) -> list[Problem]:
        if self._is_closed:
            return []
        process = self._process = self._process or subprocess.Popen(
            [sys.executable, "-P", "-m", "algoperf.preflight.worker"],
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )
        assert process.stdin and process.stdout
        if self._is_closed:
            process.kill()
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(job), file=process.stdin, flush=True)
        if answer := process.stdout.readline():
            return [Problem(*fields) for fields in json.loads(answer)]
        self._process, status = None, process.wait()
        if self._is_closed:
            return []
        self._log.seek(0)
        return [
            Problem(
                "failed",
                f"The process ended, with status {status}.",
                "Look for a call of exit, a crash in compiled code, or a lack of memory.",
                "".join(self._log.readlines()[-30:]),
            )
        ]

    def close(self) -> None:
        self._is_closed = True
        if process := self._process:
            process.kill()
            process.wait()
        self._log.close()
