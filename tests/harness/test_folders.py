"""A run touches only what is its own."""

import re

import pytest
from support import runner

import algoperf
from algoperf import InputError


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def flags(flags):
    return flags | {"max_global_steps": 1}


def test_fault_10_an_existing_folder_is_refused_with_no_prompt(flags):
    algoperf.run(**flags)
    before = contents(flags["experiment_dir"])
    again = runner(flags)
    assert again.returncode == 2
    assert "--resume_last_run" in again.stderr and "--overwrite" in again.stderr
    assert contents(flags["experiment_dir"]) == before


def test_another_programs_folder_is_not_touched(flags):
    trial = flags["experiment_dir"] / "test/mnist_pytorch/trial_1"
    trial.mkdir(parents=True)
    (trial / "eval_measurements.csv").write_text("score\n1\n")
    before = contents(trial.parent)
    with pytest.raises(InputError, match="already holds results"):
        algoperf.run(**flags)
    assert contents(trial.parent) == before
    for meta_data in (False, True):
        if meta_data:
            (trial / "meta_data_0.json").write_text('{"rng_seed": 1}')
        with pytest.raises(InputError, match="another program"):
            algoperf.run(**flags, resume_last_run=True)
    assert (trial / "eval_measurements.csv").read_text() == "score\n1\n"


def test_overwrite_removes_this_workloads_trials_only(flags, tmp_path):
    first, second = algoperf.run(**flags, num_tuning_trials=2)
    (outside := tmp_path / "outside").mkdir()
    kept = [outside / "file", first.folder.parent / "notes.txt", first.folder.parents[1] / "other"]
    for path in kept:
        path.write_text("mine")
    (first.folder / "link").symlink_to(outside)
    (first.folder.parent / "trial_9").symlink_to(outside)
    algoperf.run(**flags, overwrite=True)
    assert all(path.exists() for path in kept)
    assert not second.folder.exists() and not (first.folder / "meta_data_1.json").exists()


def test_an_interrupted_overwrite_leaves_no_old_trial_to_resume(flags, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    algoperf.run(**flags, num_tuning_trials=2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("shutil.rmtree", interrupt)
        algoperf.run(**flags, overwrite=True)
    results = algoperf.run(**flags | {"rng_seed": 5}, num_tuning_trials=2, resume_last_run=True)
    assert [result.rng_seed for result in results] == [5, 1_000_000_012]


@pytest.mark.parametrize("name", ["../outside", "a/../../outside", "{tmp}/outside", "link"])
def test_overwrite_cannot_reach_outside(flags, tmp_path, name):
    (victim := tmp_path / "outside/mnist_pytorch/trial_1").mkdir(parents=True)
    flags["experiment_dir"].mkdir()
    (flags["experiment_dir"] / "link").symlink_to(tmp_path / "outside")
    with pytest.raises(InputError, match=r"inside|outside"):
        algoperf.run(**flags | {"experiment_name": name.format(tmp=tmp_path)}, overwrite=True)
    assert list(victim.parent.iterdir()) == [victim] and not list(victim.iterdir())


def test_overwrite_deletes_nothing_for_a_run_that_cannot_start(flags, own):
    (result,) = algoperf.run(**flags)
    with pytest.raises(InputError, match="lacks the function"):
        algoperf.run(**own(top="del update_params"), overwrite=True)
    assert (result.folder / "result.json").exists()


def test_a_folder_in_use_is_refused_but_split_jobs_share_one(own, flags, seen):
    """The other runs start while the first is in its step."""
    others = [{"overwrite": True}, {"hparam_start_index": 1}]
    others = [flags | {"num_tuning_trials": 2} | other for other in others]
    seen.append(lambda: seen.extend(map(runner, others)))
    algoperf.run(**own(update="seen[0]()"), hparam_end_index=1)
    _, whole, neighbour = seen
    assert whole.returncode == 2 and "in use by another run" in whole.stderr
    assert neighbour.returncode == 0


def test_a_timestamped_run_resumes_its_newest_folder(flags):
    flags |= {"experiment_name": "a/b", "append_timestamp": True}
    (first,) = algoperf.run(**flags)
    name = first.folder.parents[1].name
    assert re.fullmatch(r"b-\d{4}(-\d\d){5}", name)
    older = first.folder.parents[1].rename(first.folder.parents[2] / "b-2020-01-01-00-00-00")
    (resumed,) = algoperf.run(**flags | {"max_global_steps": 2}, resume_last_run=True)
    assert resumed.folder.parents[1] == older and (resumed.folder / "flags_1.json").exists()
