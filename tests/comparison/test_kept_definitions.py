"""A comparison keeps the definitions and the default workloads that it began with."""

import json

import pytest
from support import DATA_DIR, read_json

import algoperf
from algoperf import InputError
from algoperf.comparison import slurm
from algoperf.comparison.agenda import under_the_rules
from algoperf.comparison.api import comparison_for
from algoperf.comparison.calibration.procedure import Calibration
from algoperf.comparison.calibration.settings import CalibrateSettings
from algoperf.comparison.result_cache import ResultCache
from algoperf.runlog import records
from algoperf.scoring import manifest

EARLIER = {"algoperf_sha256": "older", "workload.step_hint": 8, "workload.init_scale.hidden": 0.5}


def plan(root, **flags):
    return comparison_for(["nadamw"], {"experiment_dir": root} | flags).plan


def names(root, **flags):
    return {workload.name for workload in plan(root, **flags).workloads}


def begin_under_an_earlier_release(root, **flags):
    root.mkdir(exist_ok=True)
    plan(root, **flags).kept.write()
    stored = read_json(path := root / "definitions.json")
    stored["definitions"] = [entry | EARLIER for entry in stored["definitions"]]
    path.write_text(json.dumps(stored))


@pytest.mark.usefixtures("unsaved_figures")
@pytest.mark.parametrize("executor", ["local", "slurm"])
def test_new_trials_run_under_the_stored_definition(tmp_path, executor, monkeypatch, caplog):
    monkeypatch.setattr(slurm, "CLUSTER", "local")
    asked = {"workloads": "mnist", "scale": "smoke", "config": "model.width=3"}
    begin_under_an_earlier_release(tmp_path, **asked)
    asked |= {"experiment_dir": tmp_path, "data_dir": DATA_DIR, "executor": executor}
    asked |= {"tuning_ruleset": "self", "check": False, "studies": 1}
    algoperf.compare("nadamw", **asked)
    (first,) = tmp_path.rglob("result.json")
    before = first.read_text()
    assert read_json(first)["global_step"] == 1.5 * 8
    assert caplog.text.count("earlier definition of mnist") == 1
    if executor == "local":
        algoperf.compare("nadamw", **asked | {"studies": 2, "cost": "steps"})
        starts = list(map(read_json, tmp_path.rglob("meta_data_*.json")))
        assert [start["workload.init_scale.hidden"] for start in starts] == [0.5, 0.5]
        assert first.read_text() == before


def test_rungs_share_the_stored_definition(tmp_path):
    begin_under_an_earlier_release(tmp_path, workloads="mnist")
    flags = {"workloads": "mnist", "experiment_dir": tmp_path, "vary": "length=2,4"}
    rungs = comparison_for(["nadamw"], flags)._comparisons.values()
    assert [rung.plan.workloads[0].definition.step_hint for rung in rungs] == [16, 32]


def test_a_calibration_sets_aside_the_trials_of_another_definition(tmp_path):
    begin_under_an_earlier_release(tmp_path / "mnist", workloads="mnist")
    made = Calibration(CalibrateSettings(workload="mnist", experiment_dir=str(tmp_path)))._plan
    assert made.workloads[0].definition.step_hint != 8
    cache, trial = ResultCache(made, lambda _: "a", "1 core"), under_the_rules(made).trials[0]
    cache.tidy([trial.run])
    start = cache.wanted(trial.run)
    del start["workload.init_scale.hidden"], start["workload.width"]
    records.write_start(trial.folder, 0, {}, start, None)
    (change,) = ResultCache(made, lambda _: "a", "1 core").changes(trial.run)
    assert change.subject == "workload.init_scale.hidden"


def test_a_new_comparison_leaves_out_wmt_below_full_scale(tmp_path):
    assert names(tmp_path, scale="full") - names(tmp_path) == {"wmt"}
    assert names(tmp_path, scale="smoke") == names(tmp_path)
    assert names(tmp_path, workloads="wmt") == {"wmt"}
    plan(tmp_path, workloads="wmt").kept.write()
    (tmp_path / "nadamw/study_0/wmt_pytorch").mkdir(parents=True)
    assert "wmt" not in names(tmp_path)


@pytest.mark.parametrize("command", ["algoperf compare nadamw", "--workloads=ogbg", None])
def test_an_earlier_comparison_keeps_its_default_workloads(tmp_path, command):
    if command:
        asked = {"algorithms": ["nadamw"], "cost": "examples", "margin": 0.1, "command": command}
        asked |= {"trials": 1, "studies": 1, "left_out": [], "calibrations": {}}
        stored = manifest.Manifest(tuning_ruleset="adaptive", is_finished=False, **asked)
        manifest.write(tmp_path, stored)
    else:  # The first release wrote no manifest, but made the folders of all runs at once.
        (tmp_path / "nadamw/study_0/wmt_pytorch").mkdir(parents=True)
    plan(tmp_path, workloads="mnist").kept.write()
    (tmp_path / "comparison.json").unlink(missing_ok=True)
    assert ("wmt" in names(tmp_path)) == (command != "--workloads=ogbg")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (("}]}", ""), "not readable as JSON"),
        (('"definitions"', '"other"'), "is damaged .* Remove it"),
        (('step_hint": 8', 'step_hint": "8"'), "no usable step_hint"),
        (('"workload.target_metric_name"', '"other"'), "no usable target_metric_name"),
    ],
)
def test_damaged_definitions_are_refused(tmp_path, damage, message):
    begin_under_an_earlier_release(tmp_path, workloads="mnist")
    path = tmp_path / "definitions.json"
    path.write_text(path.read_text().replace(*damage))
    with pytest.raises(InputError, match=message):
        plan(tmp_path, workloads="mnist")
    path.unlink()
    assert names(tmp_path, workloads="mnist") == {"mnist"}
