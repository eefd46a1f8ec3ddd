import builtins
import compileall
import gc
import importlib.metadata
import json
import os
import shutil
import tempfile
import textwrap

import pytest
from hypothesis import settings
from support import ROOT, smoke_flags, write_submission
from warm_workers import warm_workers  # noqa: F401 (Every test uses this fixture.)

from algoperf.data import store
from algoperf.engines.placement import UNTIMED_CACHE
from algoperf.workloads.mnist import DATASETS

# Two test processes share the cores, and small models gain nothing from threads.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # `make gpu-check` is for GPUs.
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=1000)
settings.load_profile("seeded")


# Tracing and importing make many objects and little garbage, so collections can be rarer.
YOUNG_OBJECTS = 50_000
gc.set_threshold(YOUNG_OBJECTS)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Sets up, for this session alone, what the workers and their subprocesses inherit."""
    if hasattr(config, "workerinput"):
        return
    # Where PYTHONDONTWRITEBYTECODE is set, Python still reads the bytecode that it finds.
    compileall.compile_dir(ROOT / "algoperf", quiet=2, force=True)
    # The slow tests train for longer and write more, so they get a user's compiler and disk.
    is_quick = config.option.markexpr.startswith("not slow")
    memory = folder_in_memory() if is_quick else None
    scratch = tempfile.TemporaryDirectory(dir=memory, ignore_cleanup_errors=True)
    config.add_cleanup(scratch.cleanup)
    if memory and not config.option.basetemp:  # Give --basetemp to keep the tests' files.
        config.option.basetemp = f"{scratch.name}/tests"
    # Many tests compile the same few JAX programs.
    os.environ[UNTIMED_CACHE] = os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{scratch.name}/jax"
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    if is_quick:
        compile_jax_quickly()


def folder_in_memory():
    """Each trial syncs some twenty files and folders, and on a disk it waits for each one."""
    folder = "/dev/shm"
    is_usable = os.access(folder, os.W_OK) and not os.statvfs(folder).f_flag & os.ST_NOEXEC
    return folder if is_usable and shutil.disk_usage(folder).free > 8 * 2**30 else None


def compile_jax_quickly():
    """A tiny model takes far longer to compile than to run its few steps."""
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    # XLA aborts on a flag that it does not know, so this one is for the pinned release only.
    if any(x.version.startswith("0.10.") for x in importlib.metadata.distributions(name="jaxlib")):
        os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parts = [part for mark in item.iter_markers("slow_cases") for part in mark.args]
        if any(part in item.name.removeprefix(item.originalname) for part in parts):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def frozen_imports(request):
    """Each trial ends with a full collection, which need not walk the frameworks every time."""
    if hasattr(request.module, "gc"):  # The module tests the collector, and so sees all objects.
        gc.unfreeze()
    elif len(gc.get_objects()) > YOUNG_OBJECTS:
        gc.collect()
        gc.freeze()


@pytest.fixture(autouse=True)
def cold_starts_in_slow_tests(request, monkeypatch):
    """There, each process has a hash seed of its own, and the torchrun command starts the ranks."""
    if request.node.get_closest_marker("slow"):
        monkeypatch.setattr("support.MAY_FORK", False)


@pytest.fixture
def flags(tmp_path):
    return smoke_flags(tmp_path)


@pytest.fixture
def own(flags, tmp_path):
    """Writes a self-tuning submission from statements, and returns the flags that run it."""

    def make(**statements):
        path = write_submission(tmp_path / "mine.py", **statements)
        return flags | {"submission_path": path, "tuning_ruleset": "self"}

    return make


@pytest.fixture
def mine(tmp_path):
    """Writes a file that has the helpers of `algoperf.algorithms`, and returns its path."""

    def make(text, name="mine.py"):
        header = "from algoperf.algorithms import jax_submission, pytorch_submission\n"
        (tmp_path / name).write_text(header + textwrap.dedent(text))
        return tmp_path / name

    return make


@pytest.fixture
def space(tmp_path):
    """Writes a search space, and returns the flags that tune over it."""

    def make(content, trials=None):
        (tmp_path / "space.json").write_text(json.dumps(content))
        return {
            "tuning_ruleset": "external",
            "tuning_search_space": tmp_path / "space.json",
            "num_tuning_trials": trials or len(content),
        }

    return make


@pytest.fixture
def unsaved_figures(monkeypatch):
    """For tests that never read the report: it is still built, but saving figures takes seconds."""
    monkeypatch.setattr("algoperf.scoring.report._save", lambda *_: "")


@pytest.fixture
def seen(monkeypatch):
    """What a submission in this process appends to `seen`, which it gets as a builtin."""
    monkeypatch.setattr(builtins, "seen", [], raising=False)
    return builtins.seen


@pytest.fixture(scope="session")
def full_data_dir(tmp_path_factory):
    """Generated images, prepared as the full scale's data: that scale alone runs by seconds."""
    raw, data_dir = tmp_path_factory.mktemp("raw"), tmp_path_factory.mktemp("data")
    DATASETS["smoke"].generate(raw)
    store.prepare(DATASETS["full"], data_dir, raw, allow_other_data=True)
    return data_dir
