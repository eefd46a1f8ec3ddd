"""Checkpoints name none of our modules, and those that did still resume.

tests/assets/formats/optimizers/<commit>.zip was written by that release, with `write_sample` below:
trials that were stopped after step 2, and the metrics that the same trials reach uninterrupted.
"""

import contextlib
import csv
import importlib
import json
import pkgutil
import re
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

import algoperf

SAMPLES = Path(__file__).parents[1] / "assets" / "formats" / "optimizers"
OLD_HYPERPARAMETERS = "algoperf.harness.trial:Hyperparameters"
ALGORITHMS = {
    "muon": {"submission_path": "muon", "hparams": "average_decay=0.5", "precision": "fp16"},
    "schedule_free_adamw": {"submission_path": "schedule_free_adamw"},
}
FLAGS = {"workload": "mnist", "scale": "smoke", "rng_seed": 0, "eval_splits": "validation"}
FLAGS |= {
    "config": ["eval_period_steps=2", "model.width=2"],
    "save_intermediate_checkpoints": False,
}


def train(folder, name, framework, steps, **flags):
    flags |= FLAGS | ALGORITHMS[name] | {"data_dir": "data", "experiment_dir": "."}
    with contextlib.chdir(folder):
        (result,) = algoperf.run(**flags, framework=framework, max_global_steps=steps)
    assert (result.error, result.global_step) == (None, steps)
    with open(result.folder / "eval_measurements.csv", newline="") as file:
        return [float(row["validation/loss"]) for row in csv.DictReader(file)]


def arrays_in(checkpoint):
    """Each is named by the hash of its content."""
    with zipfile.ZipFile(checkpoint) as archive:
        return set(archive.namelist())


def names_in(checkpoint):
    with zipfile.ZipFile(checkpoint) as archive:
        return set(re.findall(r'"(algoperf[.:][^"]*)"', archive.read("checkpoint.json").decode()))


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.zip")), ids=lambda path: path.stem)
@pytest.mark.parametrize("framework", ["pytorch", "jax"])
@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.slow_cases("fbdd81b")
def test_a_stored_optimizer_goes_on_as_its_release_would_have(tmp_path, sample, framework, name):
    shutil.unpack_archive(sample, tmp_path)
    (stored,) = tmp_path.glob(f"{name}/mnist_{framework}/trial_1/checkpoint_2")
    assert any(path.startswith("algoperf.algorithms.") for path in names_in(stored))
    arrays, resume = arrays_in(stored), {"resume_last_run": True, "allow_code_change": True}

    # Without its result, the trial restores step 2 and saves it again at once.
    stored.with_name("result.json").unlink()
    train(tmp_path, name, framework, 2, **resume)
    assert arrays <= arrays_in(stored)
    assert all(tag.startswith("algoperf:") for tag in names_in(stored))

    losses = train(tmp_path, name, framework, 8, **resume)
    expected = json.loads((tmp_path / "uninterrupted.json").read_text())[f"{name} {framework}"]
    assert losses == pytest.approx(expected, rel=1e-3)  # Processors round half precision apart.


def test_every_tag_that_a_release_stored_still_names_a_class():
    from algoperf.checkpoint import tags

    for package in ("algorithms", "workloads.ogbg", "workloads.own"):
        paths = importlib.import_module(f"algoperf.{package}").__path__
        for module in pkgutil.iter_modules(paths, f"algoperf.{package}."):
            importlib.import_module(module.name)
    made_by_each_trial = {"algoperf:hyperparameters"}
    assert set(tags._TAGS_OF_OLD_PATHS.values()) <= tags.CLASSES.keys() | made_by_each_trial


@pytest.mark.parametrize("stored_name", ["algoperf:hyperparameters", OLD_HYPERPARAMETERS])
def test_hyperparameters_in_the_state_come_back_as_the_trials_own_class(
    own, space, seen, monkeypatch, stored_name
):
    from algoperf.harness.rehearsal import exactness

    monkeypatch.setattr(exactness, "rehearse", lambda *_: exactness.Rehearsal())
    flags = own(
        init="optimizer_state['kept'] = hyperparameters",
        update="seen.append(type(optimizer_state['kept']) is type(hyperparameters))",
    ) | space([{"rate": 0.1}])
    (part,) = algoperf.run(**flags, max_global_steps=2)
    with zipfile.ZipFile(part.folder / "checkpoint_2") as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    header = entries["checkpoint.json"].decode().replace("algoperf:hyperparameters", stored_name)
    version = {"format_version": 2} if stored_name == OLD_HYPERPARAMETERS else {}
    assert stored_name in header
    entries["checkpoint.json"] = json.dumps(json.loads(header) | version)
    with zipfile.ZipFile(part.folder / "checkpoint_2", "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    algoperf.run(**flags, max_global_steps=3, resume_last_run=True)
    assert seen == [True] * 3


def test_a_class_that_has_moved_is_found_by_its_tag(monkeypatch):
    from algoperf.algorithms.loss_scale import LossScale
    from algoperf.checkpoint.snapshot import Snapshotter

    skeleton, _ = Snapshotter({}, ()).save({"scale": LossScale(8.0, 3)})
    monkeypatch.setattr(LossScale, "__module__", "algoperf.elsewhere")
    restored = Snapshotter({}, ()).restore(skeleton, read_array=None)["scale"]
    assert type(restored) is LossScale and restored == (8.0, 3)


def write_sample(path):
    with tempfile.TemporaryDirectory() as stopped, tempfile.TemporaryDirectory() as whole:
        losses = {}
        for name in ALGORITHMS:
            for framework in ("pytorch", "jax"):
                train(Path(stopped), name, framework, 2)
                losses[f"{name} {framework}"] = train(Path(whole), name, framework, 8)
        Path(stopped, "uninterrupted.json").write_text(json.dumps(losses))
        shutil.rmtree(Path(stopped, "data"))
        for file in (*Path(stopped).rglob("*.log"), *Path(stopped).rglob("events.*")):
            file.unlink()
        shutil.make_archive(str(path.with_suffix("")), "zip", stopped)


if __name__ == "__main__":
    write_sample(Path(sys.argv[1]).absolute())
