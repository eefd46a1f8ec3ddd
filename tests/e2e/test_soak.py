"""Runs, studies and `data prepare`, killed at random moments and starved of disk.

After each fault nothing finished is lost, and each job ends as an uninterrupted one does.
`make soak` runs the long form. SOAK_SEED chooses other moments.
"""

import functools
import json
import os
import random
import re
import shutil
import sys
import time

import faults
import pytest
from resume_support import SUBMISSIONS, everything
from support import DATA_DIR, as_flags, checkpoint_steps, read_json, write_submission

from algoperf import workloads
from algoperf.data import store
from algoperf.definitions import load_definition
from algoperf.engines.placement import UNTIMED_CACHE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")
IS_LONG = bool(os.environ.get("SOAK_LONG"))
ALGOPERF = [sys.executable, "-m", "algoperf"]


class Trials:
    """A run or a study. `command` starts it, or goes on with it."""

    def __init__(self, tmp_path, *arguments):
        self.folder = tmp_path / "job"
        flags = {"scale": "mini", "data_dir": DATA_DIR, "experiment_dir": self.folder}
        # Most of such a trial is spent writing files, so that is where most faults land.
        (tmp_path / "short.yaml").write_text(
            "base: mnist\nscales.mini: {step_hint: 16, eval_period_steps: 2, model.width: 64, "
            "num_train_examples: 100, num_eval_train_examples: 50, num_validation_examples: 50}"
        )
        self.command = [*ALGOPERF, *arguments, *as_flags(flags)]

    def _trials(self):
        return sorted(self.folder.glob("[!.]*/**/trial_*/"))

    def progress(self):
        """What may only grow, or else stay as it is."""
        kept = {}
        for trial in self._trials():
            newest = max(checkpoint_steps(trial), default=0)
            kept |= {(trial, step): "saved" for step in range(newest)}
            if (path := trial / "result.json").exists() and not read_json(path)["error"]:
                kept[path] = read_json(path)
        return kept

    def outcome(self):
        def ending(trial):
            result = read_json(trial / "result.json")
            assert not result["error"]
            return [result[name] for name in ("outcome", "best_value", "hyperparameters")]

        return {trial: (ending(trial), everything(trial)) for trial in self._trials()}


def run(tmp_path, framework, ranks):
    (tmp_path / "space.json").write_text(json.dumps([{"point": n} for n in range(3)]))
    flags = {
        "framework": framework,
        "workload": tmp_path / "short.yaml",
        "submission_path": write_submission(
            tmp_path / "mine.py", **SUBMISSIONS[framework], batch_size=256
        ),
        "tuning_search_space": tmp_path / "space.json",
        "num_tuning_trials": 3,
        "rng_seed": 0,
        "nproc": ranks if ranks > 1 else None,
    }
    return Trials(tmp_path, "run", "--resume_last_run", *as_flags(flags))


def study(tmp_path, framework):
    flags = {"framework": framework, "workloads": tmp_path / "short.yaml", "check": False}
    flags |= {"studies": 1, "trials": 2}
    return Trials(tmp_path, "compare", "nadamw", "schedule_free_adamw", *as_flags(flags))


class Preparation:
    """Generated raw files, through the full scale's conversion."""

    def __init__(self, tmp_path, workload):
        self.folder, raw = tmp_path / "job", tmp_path / "raw"
        raw.mkdir()
        workloads.dataset_of(load_definition(workload, "smoke")).generate(raw)
        archive = raw / "ILSVRC2012_img_val.tar"
        if archive.exists():  # Its labels would be downloaded.
            shutil.unpack_archive(archive, raw / "val/n00000000")
            archive.unlink()
        self._dataset = workloads.dataset_of(load_definition(workload))
        flags = {"archives": raw, "data_dir": self.folder, "allow_other_data": True}
        self.command = [*ALGOPERF, "data", "prepare", self._dataset.name, *as_flags(flags)]

    def progress(self):
        if self._dataset.is_prepared(self.folder):
            store.verify(self._dataset, self.folder)
            return None  # The receipts have served their purpose.
        return {path: path.stat().st_mtime_ns for path in self.folder.rglob("receipts/*.json")}

    def outcome(self):
        prepared = store.verify(self._dataset, self.folder)
        return prepared.examples, prepared.fingerprint


def case(name, make, *arguments, kills, short=False):
    marks = [] if short else [pytest.mark.slow]
    return pytest.param(lambda path: make(path, *arguments), kills, id=name, marks=marks)


jobs = pytest.mark.parametrize(
    ("make", "kills"),
    [
        case("pytorch_2_ranks", run, "pytorch", 2, kills=20),
        case("jax_2_ranks", run, "jax", 2, kills=20),
        case("pytorch_study", study, "pytorch", kills=20),
        case("jax_study", study, "jax", kills=15),
        case("pytorch", run, "pytorch", 1, kills=25, short=True),
        case("jax", run, "jax", 1, kills=25),
        case("librispeech", Preparation, "librispeech_conformer", kills=15, short=True),
        case("imagenet", Preparation, "imagenet_resnet", kills=15),
        case("criteo1tb", Preparation, "criteo1tb", kills=15),
        case("ogbg", Preparation, "ogbg", kills=10),
        case("wmt", Preparation, "wmt", kills=10),
        case("fastmri", Preparation, "fastmri", kills=10),
    ],
)


def is_writing(files):
    return any(re.search(r"/\.(checkpoint_\d+|[^/]*\.json)\.partial$", name) for name in files)


def kill(job, draw, changes, seconds):
    """By the clock, after so many changes to the folder, or in the first write after those."""
    kind = draw.choices(["clock", "change", "write"], [1, 4, 5])[0]
    deadline, count = time.monotonic() + draw.uniform(0, seconds), draw.uniform(1, changes / 2)

    def is_the_moment(seen, files):
        if kind == "clock":
            return time.monotonic() > deadline
        return seen >= count and (kind == "change" or is_writing(files))

    one = draw.randrange(100) if draw.random() < 0.3 else None

    def victims(pids):
        return pids if one is None else [pids[one % len(pids)]]

    return faults.watch(job.command, job.folder, is_the_moment, victims)[0]


def fill_the_disk(job, draw, kib):
    finished = faults.on_a_small_disk(job.command, job.folder, draw.randint(4, kib // 2 + 4))
    if finished.returncode:
        assert "Traceback" not in finished.stdout, finished.stdout
        assert re.search("Error: Cannot write .* Make room", finished.stdout), finished.stdout
    return bool(finished.returncode)


@jobs
def test_soak(make, kills, tmp_path, request, monkeypatch):
    for name in (UNTIMED_CACHE, "JAX_COMPILATION_CACHE_DIR"):  # A kill may tear an entry.
        monkeypatch.setenv(name, str(tmp_path / "compiled"))
    job = make(tmp_path)
    draw = random.Random(f"{os.environ.get('SOAK_SEED', 0)} {request.node.name}")
    began = time.monotonic()
    _, changes = faults.watch(job.command, job.folder)
    expected, kib = job.outcome(), sum(faults.sizes(job.folder).values()) // 1024
    assert expected
    kinds = [functools.partial(kill, job, draw, changes, time.monotonic() - began)]
    to_come = kinds * (kills if IS_LONG else 2)
    if faults.can_mount():
        to_come += [functools.partial(fill_the_disk, job, draw, kib)] * (3 if IS_LONG else 1)
    draw.shuffle(to_come)
    shutil.rmtree(job.folder)

    planned, in_checkpoints, endings = len(to_come), 0, 0
    for _ in range(10 * planned):
        before = job.progress()
        was_stopped = to_come[-1]() if to_come else faults.watch(job.command, job.folder)[0]
        if (after := job.progress()) is not None:
            assert before is not None and before.items() <= after.items()
        if was_stopped:
            to_come.pop()
            in_checkpoints += any(job.folder.rglob(".checkpoint_*.partial"))
            continue
        assert job.outcome() == expected
        endings += 1
        if not to_come:
            break
        shutil.rmtree(job.folder)
    else:
        pytest.fail("The job keeps ending before its faults.")
    print(f"{planned} faults, {in_checkpoints} with a checkpoint half written, {endings} endings")
