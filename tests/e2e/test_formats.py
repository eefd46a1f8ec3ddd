"""What earlier releases stored still opens. Never rewrite a sample in tests/assets/formats.

After a change of format, add one:
python tests/e2e/test_formats.py tests/assets/formats/<version>.zip
Each holds generated data, trials of both frameworks that were stopped after two steps, and a
comparison.
"""

import contextlib
import gzip
import importlib.metadata
import json
import re
import shutil
import struct
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support import DATA_DIR, FRAMEWORKS, both_frameworks, eval_rows, read_json, runner

import algoperf
from algoperf import workloads
from algoperf.cli.main import main
from algoperf.comparison import slots
from algoperf.comparison.kept_definitions import KeptDefinitions
from algoperf.comparison.plan import Plan
from algoperf.comparison.study_file import with_study_file
from algoperf.data.store import Locations
from algoperf.definitions import calibration, load_definition
from algoperf.harness import stored_definition
from algoperf.harness.provenance import workload_facts
from algoperf.runlog import identity

FORMATS = Path(__file__).absolute().parents[1] / "assets" / "formats"
each_sample = pytest.mark.parametrize("sample", sorted(FORMATS.glob("*.zip")), ids=lambda p: p.stem)
NO_CLOCK = ("max_allowed_runtime_sec=1e9", "eval_period_time_sec=1e9")
FLAGS = {
    "workload": "mnist",
    "config": ["model.width=1", "eval_batch_size=4", *NO_CLOCK],
    "data_dir": "data",
    "rng_seed": 0,
    "save_intermediate_checkpoints": False,
}
SUBMISSIONS = {
    "keeper": {"submission_path": "keeper.py", "tuning_search_space": "space.json"},
    "nadamw": {},
}
STUDY = {"workloads": "mnist", "scale": "smoke", "studies": 1, "trials": 1, "check": False}
STUDY |= {"tuning_ruleset": "external", "data_dir": "smoke", "experiment_dir": "study"}


@pytest.fixture
def unpacked(sample, tmp_path, monkeypatch):
    shutil.unpack_archive(sample, tmp_path)
    shutil.copy(FORMATS / "keeper.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    for path in tmp_path.rglob("*.json"):
        as_if_stored_here(path)
    return tmp_path


def as_if_stored_here(path):
    """Another torch or JAX than the sample's would rightly count as a change of code."""
    record = read_json(path)
    for part in (record, record.get("provenance", {})) if isinstance(record, dict) else ():
        packages = part.get("packages", {})
        if packages != (installed := {name: importlib.metadata.version(name) for name in packages}):
            packages.update(installed)
            path.write_text(json.dumps(record))


@each_sample
@both_frameworks
@pytest.mark.parametrize("name", SUBMISSIONS)
def test_a_stored_trial_goes_on(unpacked, framework, name):
    folder = unpacked / f"experiments/{name}/mnist_{framework}/trial_1"
    before, flags = eval_rows(folder), FLAGS | SUBMISSIONS[name] | {"framework": framework}
    (result,) = algoperf.run(**flags, max_global_steps=4, resume_last_run=True)
    assert (result.error, result.global_step) == (None, 4)
    *kept, added = eval_rows(folder)
    assert kept == before and len(before) == 2
    assert (added["examples"], added["preemption_count"]) == (2 * before[-1]["examples"], 1)


@each_sample
def test_a_stored_comparison_is_scored_and_known(unpacked, caplog):
    assert algoperf.score("study", report=False)["baseline"] == "nadamw"
    caplog.set_level("INFO", "absl")
    algoperf.compare("nadamw", **STUDY, rng_seed=1, dry_run=True)
    assert re.search("Changed since the last run of nadamw.*run_seed was 0", caplog.text, re.DOTALL)


@pytest.mark.parametrize("sample", [FORMATS / "mini/uncalibrated.zip"], ids=["uncalibrated"])
def test_a_mini_run_keeps_the_definition_and_the_points_that_it_began_with(unpacked):
    flags = {"framework": "pytorch", "workload": "mnist", "scale": "mini", "data_dir": DATA_DIR}
    flags |= {"num_tuning_trials": 5, "max_global_steps": 4, "resume_last_run": True}
    algoperf.run(**flags | {"resume_last_run": False}, config="model.width=1", hparam_start_index=4)
    results = algoperf.run(**flags, config="model.width=1")
    assert [row["global_step"] for row in eval_rows(results[0].folder)] == [1, 2, 4]
    starts = [read_json(path) for path in unpacked.glob("**/meta_data_*.json")]
    targets = {(each["validation_target_value"], each["workload.step_hint"]) for each in starts}
    assert len(starts) == 6 and targets == {(0.875, 600)}
    assert len({str(result.hyperparameters) for result in results}) == 5
    assert algoperf.score("experiments", report=False)["scale"] == "mini"
    with pytest.raises(algoperf.InputError, match="overrides was"):
        algoperf.run(**flags, config="model.width=2")


@pytest.mark.parametrize("sample", [FORMATS / "mini/adaptive.zip"], ids=["adaptive"])
def test_an_adaptive_comparison_keeps_its_verdict_and_its_trials(unpacked, caplog, monkeypatch):
    stored, scores = read_json(unpacked / "scores.json"), algoperf.score("study", report=False)
    for before, after in zip(stored["submissions"], scores["submissions"], strict=True):
        assert (after["name"], after["verdict"]) == (before["name"], before["verdict"])
        assert after["speedup"] == pytest.approx(before["speedup"])
    if not importlib.metadata.version("torch").startswith("2.13."):
        pytest.skip("the sample has trials of torch 2.13's SGD, whose source is their identity")
    monkeypatch.setattr(slots, "describe", lambda *_: "1 core")
    caplog.set_level("INFO", "absl")
    flags = {"workloads": "mnist", "trials": 2, "studies": 2, "check": False, "dry_run": True}
    algoperf.compare(
        "nadamw", "torch.optim.SGD", **flags, data_dir=DATA_DIR, experiment_dir="study"
    )
    assert "That is 8 trials, of which 8 are done" in caplog.text
    assert "Kept from another release of algoperf: 8 trials" in caplog.text


# It holds trials of mini OGBG on the solubility data, without their checkpoints: a run and a search
# for a target by fbdd81b, and a comparison by e57f9d5. It also has both releases' mini definitions.
redefined = pytest.mark.parametrize("sample", [FORMATS / "mini/redefined.zip"], ids=["redefined"])


@redefined
@pytest.mark.parametrize("release", ["e57f9d5", "fbdd81b"])
def test_the_mini_definitions_of_a_release_still_make_a_workload(unpacked, release):
    for facts in read_json(unpacked / f"{release}.json"):
        today = load_definition(facts["workload.name"], "mini", framework="pytorch")
        definition = stored_definition.rebuilt(facts, today, unpacked)
        assert calibration.is_calibrated(definition) and definition.width == today.width
        assert workloads.dataset_of(definition).folder(DATA_DIR).name == "mini"
        workloads.open_data(definition, workloads.find_data(definition, Locations(DATA_DIR)))
        assert workloads.build_workload(definition, "pytorch").param_shapes


@redefined
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_redefined_run_trains_as_it_began_and_is_scored_apart(unpacked, ranks):
    flags = {"framework": "pytorch", "workload": "ogbg", "scale": "mini", "data_dir": DATA_DIR}
    flags |= {"rng_seed": 1, "max_global_steps": 10, "eval_splits": "validation"}
    folder = unpacked / "experiments/nadamw/ogbg_pytorch"
    began, rows = read_json(folder / "trial_1/meta_data_0.json"), eval_rows(folder / "trial_1")
    ended = runner(flags | {"resume_last_run": True, "num_tuning_trials": 2}, ranks=ranks)
    assert ended.returncode == 0, ended.stderr
    assert ended.stderr.count("earlier definition of ogbg") == 1
    same = [name for name in began if name.startswith(("workload.", "data", "unofficial"))]
    for path in (folder / "trial_1/meta_data_1.json", folder / "trial_2/meta_data_0.json"):
        start = read_json(path)
        assert all(start[name] == began[name] for name in same if ranks == 1 or "." in name)
        assert {name for name in start.keys() - same if "." in name} == {"workload.width"}
    if ranks == 1:
        losses = [row["validation/loss"] for row in eval_rows(folder / "trial_1")]
        assert losses == pytest.approx([row["validation/loss"] for row in rows[:2]], rel=1e-4)
        assert algoperf.score("experiments", report=False)["scale"] == "mini"
        algoperf.run(**flags | {"max_global_steps": 1}, experiment_name="today")
        with pytest.raises(algoperf.InputError, match="of ogbg cannot be scored together"):
            algoperf.score("experiments", report=False)


@redefined
def test_a_redefined_comparison_keeps_its_trials_until_the_user_changes_it(unpacked):
    def stated(folder="search", workload="thin.yaml", config=("num_validation_examples=100",)):
        settings = with_study_file(["nadamw"], {"workloads": workload, "config": config})
        plan = Plan(settings, KeptDefinitions(unpacked / folder))
        return plan, plan.workloads[0].definition

    assert stated("first", "ogbg", ())[1].calibration == "8bd8705c9962"
    plan, definition = stated()
    assert (definition.validation_target_value, definition.step_hint) == (None, 250)
    searched = {"step_hint": 250, "eval_period_steps": 10}
    paths = list(unpacked.glob("search/**/meta_data_0.json"))
    for start in map(read_json, paths):
        searched["validation_target_value"] = start["validation_target_value"]
        facts = workload_facts(plan.workload("thin.yaml", **searched).definition)
        assert not identity.differences(start, facts) + identity.unshared_fields(start, facts)
    assert len(paths) == 4 and "set" not in definition.data

    assert "set" in stated(config=())[1].data
    assert "set" in stated(config=("num_validation_examples=100", "step_hint=250"))[1].data
    variant = (unpacked / "thin.yaml").read_text()
    for edit in (("latent_dim: 4", "latent_dim: 5"), ("base: ogbg", "base: ogbg_gelu")):
        (unpacked / "thin.yaml").write_text(variant.replace(*edit))
        assert "set" in stated()[1].data


@each_sample
def test_stored_data_is_sound(unpacked, capsys):
    assert main(["data", "verify", "mnist", "--data_dir=data"]) == 0
    assert "10 train, 2 validation, 3 test" in capsys.readouterr().out


def write_sample(path):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("raw").mkdir()
        for prefix, count in (("train", 12), ("t10k", 3)):
            labels = np.arange(count, dtype=np.uint8) % 10
            images = np.resize(np.arange(5, dtype=np.uint8), (count, 28, 28))
            for kind, array in (("images-idx3", images), ("labels-idx1", labels)):
                header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
                content = gzip.compress(header + array.tobytes())
                Path(f"raw/{prefix}-{kind}-ubyte.gz").write_bytes(content)
        main(
            ["data", "prepare", "mnist", "--data_dir=data", "--archives=raw", "--allow_other_data"]
        )
        shutil.rmtree("raw")
        shutil.copy(FORMATS / "keeper.py", ".")
        Path("space.json").write_text(json.dumps([{"rate": 0.01}]))
        for framework in FRAMEWORKS:
            for submission in SUBMISSIONS.values():
                algoperf.run(**FLAGS | submission, framework=framework, max_global_steps=2)
        algoperf.compare("nadamw", **STUDY)
        for unneeded in ("smoke", "study/report"):
            shutil.rmtree(unneeded)
        for unneeded in ("**/*.log", "**/*.out", "study/**/checkpoint_*"):
            for file in Path().glob(unneeded):
                file.unlink()
        Path("keeper.py").unlink()
        shutil.make_archive(str(path.with_suffix("")), "zip")


if __name__ == "__main__":
    write_sample(Path(sys.argv[1]).absolute())
