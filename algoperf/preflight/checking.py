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
from algoperf.errors import InputError
from algoperf.harness import runner, sources, tuning
from algoperf.preflight.findings import Finding, Problem
from algoperf.preflight.settings import CheckSettings
from algoperf.preflight.worker import BATCH_SIZES, LOADING, SEARCH_SPACE

_MOST_WORKERS = 4
_LAUNCHER_VARIABLES = ("LOCAL_RANK", "RANK", "WORLD_SIZE")


def check(submission: str | os.PathLike[str], **flags: Any) -> list[Finding]:
    """Tries a submission on every workload. The keywords are the flags of `algoperf check`."""
    return run_checks(CheckSettings(submission_path=os.fspath(submission), **flags))


def run_checks(
    settings: CheckSettings, on_finding: Callable[[Finding], None] = lambda _: None
) -> list[Finding]:
    workloads = _workloads(settings)
    found = []
    with tempfile.TemporaryDirectory(prefix="algoperf-check-") as scratch:
        for framework in _frameworks(settings):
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
        frameworks = list(filter(_is_installed, frameworks)) or frameworks
    for framework in frameworks:
        for_run = settings.for_run(framework, "any")
        engines.select_framework(framework)
        tuning.read(for_run, runner.source_of(for_run))
    return frameworks


def _is_installed(framework: str) -> bool:
    try:
        engines.select_framework(framework)
    except InputError:
        return False
    return True


def _workloads(settings: CheckSettings) -> list[str]:
    names = [name.strip() for name in (settings.workloads or "").split(",") if name.strip()]
    definitions = [
        load_definition(name, "smoke", settings.rules) for name in names or workload_names()
    ]
    if not names:
        return [each.name for each in definitions if "code" in each and each.name == each.base_name]
    if without_code := [each.name for each in definitions if "code" not in each]:
        raise InputError(f"This release cannot run {without_code[0]}. Drop it from --workloads.")
    return list(dict.fromkeys(names))


def _findings(
    settings: CheckSettings, framework: str, workloads: list[str], scratch: Path
) -> Iterator[Finding]:
    idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()

    def ask(subject: str) -> list[Finding]:
        worker = idle.get()
        try:
            problems = worker.ask([vars(settings), framework, subject, str(scratch)])
        finally:
            idle.put(worker)
        return [Finding(framework, subject, *each) for each in problems or [Problem("passed", "")]]

    count = min(_MOST_WORKERS, len(workloads), _cores())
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


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class _Worker:
    def __init__(self, scratch: Path) -> None:
        self._log = tempfile.TemporaryFile("w+", errors="replace", dir=scratch)  # noqa: SIM115
        self._environment = _environment(scratch)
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


def _environment(scratch: Path) -> dict[str, str]:
    inherited = {name: text for name, text in os.environ.items() if name not in _LAUNCHER_VARIABLES}
    return inherited | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "CUDA_VISIBLE_DEVICES": "",
        "JAX_PLATFORMS": "cpu",
        "OMP_NUM_THREADS": "1",
        # Compiling takes far longer than six steps do, and the resumed trial need not repeat it.
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
        "JAX_COMPILATION_CACHE_DIR": tempfile.mkdtemp(dir=scratch),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
