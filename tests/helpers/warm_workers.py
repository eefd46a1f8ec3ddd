"""Lends a pool's preloaded workers to the next pool, which saves importing a framework again.

A worker only imports and forks, so each job still starts in a fresh process. A worker that is
busy when its pool closes is stopped in the usual way.
"""

import os
import sys
import threading

import pytest

from algoperf.errors import WorkerError
from algoperf.harness import worker_setups
from algoperf.processes import pool

_Worker = pool._Worker
_READ_AT_IMPORT = ("CUDA_", "JAX_", "OMP_", "TORCH_", "XLA_")
_MOST_KEPT = 4
_ADOPT = """
import os, sys, tempfile
os.environ.clear()
os.environ.update(variables)
os.chdir(folder)
sys.path[:], tempfile.tempdir = path, None
"""
_kept = []


class _Borrowed:
    def __init__(self, setup):
        variables = dict(setup.environment)
        fixed = {name: text for name, text in variables.items() if name.startswith(_READ_AT_IMPORT)}
        self._kind = setup.preload.args, tuple(setup.cores), fixed
        path = list(map(os.path.abspath, sys.path))
        variables["PYTHONPATH"] = os.pathsep.join(path)
        self._place = {"variables": variables, "folder": os.getcwd(), "path": path}
        self._busy = threading.Lock()
        kinds = [kind for kind, _ in _kept]
        self._is_reused = self._kind in kinds
        self._worker = _kept.pop(kinds.index(self._kind))[1] if self._is_reused else _Worker(setup)

    def ask(self, *job):
        with self._busy:
            if not self._worker:
                raise WorkerError("The pool is closed.")
            if self._is_reused:
                self._worker.ask(exec, (_ADOPT, self._place))
            return self._worker.ask(*job)

    def stop(self):
        if self._worker._process.poll() is not None or not self._busy.acquire(blocking=False):
            self._worker.stop()
            return
        _kept.append((self._kind, self._worker))
        self._worker = None
        self._busy.release()
        if len(_kept) > _MOST_KEPT:
            pool._end([_kept.pop(0)[1]])

    def close(self):
        if self._worker:
            self._worker.close()


@pytest.fixture(autouse=True)
def warm_workers(request, monkeypatch):
    def start(setup):
        is_for_trials = getattr(setup.preload, "func", None) is worker_setups._preload
        return _Borrowed(setup) if is_for_trials else _Worker(setup)

    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(pool, "_Worker", start)
