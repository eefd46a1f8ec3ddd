"""The pool, with real workers and jobs that need no framework."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import time

import pytest
from support import environment, is_running, wait_until

from algoperf import InputError
from algoperf.errors import StorageError, WorkerError, require_choice
from algoperf.processes.pool import JobCrashError, Pool, WorkerSetup

SAVES_ON_SIGTERM = """
import signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.2), print("saved"), sys.exit()))
print("started")
time.sleep(60)
"""


@pytest.fixture
def pool():
    with Pool([WorkerSetup(os.environ)]) as pool:
        yield pool


def printed(path):
    return path.read_text() if path.exists() else ""


def test_each_fork_is_fresh_and_a_refusal_is_raised_again(pool):
    pool.call_in_fork(exec, "import os; os.environ['LEFT_BEHIND'] = '1'")
    assert pool.call_in_fork(os.getenv, "LEFT_BEHIND") is None
    with pytest.raises(InputError, match="Did you mean 'mnist'"):
        pool.call_in_fork(require_choice, "workload", "mnsit", ["mnist"])


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems neither pin nor preload")
def test_forks_inherit_their_workers_cores_variables_and_imports():
    core = max(os.sched_getaffinity(0))
    preload = functools.partial(exec, "import colorsys")
    with Pool([WorkerSetup(os.environ | {"MINE": "1"}, [core], preload)]) as pool:
        assert pool.call_in_fork(os.sched_getaffinity, 0) == {core}
        assert pool.call_in_fork(os.getenv, "MINE") == "1"
        assert pool.call_in_fork(eval, "'colorsys' in __import__('sys').modules")


@pytest.mark.parametrize(
    ("code", "ending", "output"),
    [
        ("1 / 0", "with status 1", "ZeroDivisionError"),
        ("import os; print('last words'); os._exit(0)", "with status 0", "last words"),
        ("import os; os.kill(os.getpid(), 9)", "SIGKILL, as when memory runs out", ""),
        ("import time; time.sleep(60)", "no progress for 1 s", ""),
    ],
)
def test_a_crash_costs_one_job(pool, code, ending, output):
    with pytest.raises(JobCrashError) as crash:
        pool.call_in_fork(exec, code, hang_sec=1)
    assert ending in crash.value.args[0] and output in crash.value.args[1]
    assert pool.call_in_fork(int, "1") == 1


def test_what_a_job_starts_ends_with_it(pool):
    pid = pool.call_in_fork(os.spawnlp, os.P_NOWAIT, "sleep", "sleep", "60")
    wait_until(lambda: not is_running(pid), 10)


def test_a_full_disk_is_a_refusal_and_no_crash(pool, tmp_path):
    with pytest.raises(StorageError, match="No space"):
        pool.call_in_fork(exec, "import errno; raise OSError(errno.ENOSPC, 'No space')")
    with pytest.raises(StorageError, match="Cannot write"):
        pool.call_in_fork(int, output=tmp_path / "absent/output")


def test_closing_lets_a_job_save(pool, tmp_path):
    job = {"output": tmp_path / "output", "grace_sec": 60}
    with pool:
        future = pool.threads.submit(pool.call_in_fork, exec, SAVES_ON_SIGTERM, {}, **job)
        wait_until(lambda: "started" in printed(job["output"]), 30)
    assert "saved" in printed(job["output"]) and isinstance(future.exception(), WorkerError)


def test_a_worker_outlives_the_signals_of_a_scheduler(pool):
    worker = pool.call(os.getpid)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        os.kill(worker, number)
    assert pool.call(os.getpid) == worker


def test_closing_does_not_wait_for_the_imports():
    began = time.monotonic()
    with Pool([WorkerSetup(os.environ, preload=functools.partial(time.sleep, 60))]) as pool:
        pool.threads.submit(pool.call_in_fork, int)
    assert time.monotonic() - began < 30


def test_a_script_needs_no_guard_and_its_jobs_end_when_it_is_killed(tmp_path):
    """A module in the working folder does not shadow the workers' own, either."""
    (tmp_path / "work").mkdir()
    (tmp_path / "work/tempfile.py").write_text("raise SystemExit('shadowed')")
    job = "import os, time; print(os.getpid(), os.getppid()); time.sleep(60)"
    (tmp_path / "script.py").write_text(
        "import pathlib\nfrom algoperf.processes.pool import Pool\nprint('main', flush=True)\n"
        f"Pool.of_size(1).call_in_fork(exec, {job!r}, output=pathlib.Path('pids'), grace_sec=60)"
    )
    options = {"cwd": tmp_path / "work", "env": environment(), "text": True}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], **options, **pipes) as script:
        with contextlib.ExitStack() as scope:
            scope.callback(script.kill)
            wait_until(lambda: printed(tmp_path / "work/pids").endswith("\n"), 30)
        pids = [int(word) for word in printed(tmp_path / "work/pids").split()]
        wait_until(lambda: not any(map(is_running, pids)), 10)
        assert script.stdout.read() == "main\n"
