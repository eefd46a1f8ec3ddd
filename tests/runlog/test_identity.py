"""One identity decides whether a trial resumes, and whether a comparison keeps it."""

import itertools
import json
import shutil
import sys
import textwrap

import pytest
from support import DATA_DIR, checkpoint_steps, eval_rows, read_json

import algoperf
from algoperf import InputError
from algoperf.algorithms.delivery import MOST_STEPS
from algoperf.harness.rehearsal import exactness
from algoperf.loader import loaded_code
from algoperf.loader.sources import resolve
from algoperf.runlog import identity

OPTIMIZER = """
import torch

class Mine(torch.optim.Adam):
    def __init__(self, params, lr=0.01):
        super().__init__(params, lr * 1)
"""
BY_PATH = """
import importlib.util
found = importlib.util.spec_from_file_location("anything", LIBRARY + "/{0}/__init__.py")
module = importlib.util.module_from_spec(found)
found.loader.exec_module(module)
"""
IN_A_STEP = """
import importlib, torch
class Mine(torch.optim.Adam):
    def step(self):
        if any(each["step"] == STEP for each in self.state.values()):
            importlib.import_module('{0}')
        super().step()
"""
WAYS_TO_IMPORT = {
    "from": "from {0} import Mine",
    "only a number": "from torch.optim import Adam as Mine\nfrom {0} import NUMBER",
    "importlib": "import importlib\nMine = importlib.import_module('{0}').Mine",
    "by path": BY_PATH + "Mine = module.Mine",
    "by path, in the factory": "def Mine(params):"
    + textwrap.indent(BY_PATH + "return module.Mine(params)", "  "),
    "runpy": "import runpy\nMine = runpy.run_path(LIBRARY + '/{0}/__init__.py')['Mine']",
    "in a step that the probe takes": IN_A_STEP.replace("STEP", "6"),
    "in a late step": IN_A_STEP.replace("STEP", str(MOST_STEPS + 1)),
}


@pytest.fixture(autouse=True)
def no_rehearsal(monkeypatch):
    """It has tests of its own, and takes seconds."""
    monkeypatch.setattr(exactness, "rehearse", lambda *_: exactness.Rehearsal())


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """Drawing it takes longer than these comparisons' trials, and no test here reads it."""
    monkeypatch.setattr("algoperf.scoring.report.write_report", lambda *_: None)


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Writes a package far from the submission, and returns its file."""

    def make(folder="library"):
        name = f"package_{abs(hash(tmp_path))}"
        (path := tmp_path / folder / name / "__init__.py").parent.mkdir(parents=True)
        path.write_text(OPTIMIZER + "NUMBER = 1\n")
        monkeypatch.syspath_prepend(tmp_path / folder)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / folder))
        return path

    return make


def submission_of(package_file, way="from"):
    library = package_file.parents[1]
    (path := library.parent / "work/mine.py").parent.mkdir(exist_ok=True)
    imports = WAYS_TO_IMPORT[way].format(package_file.parent.name)
    path.write_text(f"LIBRARY = {str(library)!r}\n{imports}\n")
    return f"{path}:Mine"


def edit(path, forget=None):
    """As between two commands: a process keeps the modules that it has imported."""
    path.write_text(path.read_text().replace("lr * 1", "lr * 0.0"))
    if forget:
        forget.delitem(sys.modules, path.parent.name, raising=False)
        loaded_code._loaded_version.cache_clear()


@pytest.mark.parametrize("way", WAYS_TO_IMPORT)
def test_an_edit_is_found_however_the_code_came(flags, package, monkeypatch, way):
    flags |= {"optimizer": submission_of(path := package(), way)}
    flags |= {"config": ["step_hint=60", "eval_period_steps=30", "validation_target_value=2"]}
    algoperf.run(**flags, max_global_steps=40)
    (part,) = algoperf.run(**flags, max_global_steps=41, resume_last_run=True)
    edit(path, monkeypatch)
    with pytest.raises(InputError, match=rf"{path.parent.name}/__init__\.py was \w+, and is now"):
        algoperf.run(**flags, resume_last_run=True)
    assert read_json(part.folder / "result.json")["global_step"] == 41


def test_an_installed_package_counts_by_its_version_and_its_code(flags, package, monkeypatch):
    path = package("site-packages")
    name = path.parent.name
    (about := path.parents[1] / f"{name}-1.0.dist-info/METADATA").parent.mkdir()
    about.write_text(f"Name: {name}\nVersion: 1.0\n")
    flags |= {"optimizer": submission_of(path)}
    (part,) = algoperf.run(**flags, max_global_steps=4)
    assert part.provenance["packages"].keys() == {name, "torch", "numpy"}
    edit(path, monkeypatch)
    with pytest.raises(InputError, match=rf"{name} was 1\.0 \(\w+\), and is now 1\.0 \("):
        algoperf.run(**flags, resume_last_run=True)


def test_a_mended_trial_goes_on_when_told_to_and_records_both_versions(flags, mine, tmp_path):
    flags |= {"optimizer": f"{(path := mine(OPTIMIZER))}:Mine", "hparams": "lr=0.01"}
    (first,) = algoperf.run(**flags, max_global_steps=4)
    edit(path)
    with pytest.raises(InputError, match=r"(?s)mine\.py was .*--allow_code_change"):
        algoperf.run(**flags, resume_last_run=True)
    algoperf.run(**flags, resume_last_run=True, allow_code_change=True, max_global_steps=8)
    (last,) = algoperf.run(**flags, resume_last_run=True)
    old, new = (each.provenance["submission_sha256"] for each in (first, last))
    versions = [(x["before"], x["after"]) for x in last.provenance["earlier_versions"]]
    assert old != new and (old, new) in versions
    assert "resumed after a change of code" in last.provenance["unofficial_because"]
    scores = algoperf.score(flags["experiment_dir"], output_dir=tmp_path / "out", report=False)
    assert old in json.dumps(scores) and new in json.dumps(scores)


def test_a_finished_trial_is_not_credited_to_new_code_either(flags, mine):
    flags |= {"optimizer": f"{(path := mine(OPTIMIZER))}:Mine"}
    algoperf.run(**flags)
    edit(path)
    with pytest.raises(InputError, match=r"mine\.py was"):
        algoperf.run(**flags, resume_last_run=True)


def test_a_trial_that_left_nothing_starts_again_as_asked(flags, mine):
    path = mine(OPTIMIZER + "        assert lr * 1 == 0\n")
    flags |= {"optimizer": f"{path}:Mine"}
    assert algoperf.run(**flags, hparams="lr=0.1")[0].outcome == "failed"
    edit(path)
    (result,) = algoperf.run(**flags, hparams="lr=0.2", resume_last_run=True)
    assert result.error is None and "earlier_versions" not in result.provenance
    assert read_json(result.folder / "hparams.json") == result.hyperparameters == {"lr": 0.2}


@pytest.mark.parametrize("later", ["lr=0.02,eps=0.1", "lr=0.01", None])
def test_changed_hparams_are_refused(flags, later):
    flags |= {"optimizer": "torch.optim.Adam"}
    algoperf.run(**flags, hparams="lr=0.01,eps=0.1", max_global_steps=4)
    with pytest.raises(InputError, match=r"hyperparameters was \{'lr': 0\.01, 'eps': 0\.1\}"):
        algoperf.run(**flags, hparams=later, resume_last_run=True)


def test_a_project_may_move_and_limits_may_change(flags, package, tmp_path):
    flags |= {"optimizer": submission_of(package())}
    algoperf.run(**flags, max_global_steps=4)
    (tmp_path / "far").mkdir()
    (tmp_path / "work").rename(tmp_path / "far/away")
    flags |= {"optimizer": f"{tmp_path}/far/away/mine.py:Mine", "max_time_sec": 999}
    (result,) = algoperf.run(**flags, resume_last_run=True)
    assert result.outcome == "budget_spent" and "earlier_versions" not in result.provenance


def as_of_another_release(root, **changes):
    for path in (*root.glob("**/meta_data_*.json"), *root.glob("**/result.json")):
        content = read_json(path)
        content.get("provenance", content).update(changes, algoperf_sha256="older")
        path.write_text(json.dumps(content))


def test_a_release_never_refuses_a_resume(flags):
    (part,) = algoperf.run(**flags, max_global_steps=4)
    changes = {"submission_sha256": "earlier", "workload.step_hint": 8}
    as_of_another_release(part.folder, **changes)
    (result,) = algoperf.run(**flags, resume_last_run=True)
    earlier = {each["subject"]: each["before"] for each in result.provenance["earlier_versions"]}
    assert earlier == {"submission_sha256": "earlier", "algoperf_sha256": "older"}
    assert result.global_step == 8
    assert result.provenance["unofficial_because"] == part.provenance["unofficial_because"]


def test_the_renewed_digests_are_todays():
    names = "nadamw", "muon", "template"
    today = {resolve(name, each).sha256 for name in names for each in ("pytorch", "jax")}
    assert set(identity._RENEWED_DIGESTS.values()) == today


def test_a_workloads_imports_count_too(flags, package, monkeypatch, tmp_path):
    path = package()
    (tmp_path / "task.py").write_text(
        textwrap.dedent(f"""
            import torch
            from {path.parent.name} import NUMBER
            def model(): return torch.nn.Linear(1, 1)
            def loss(outputs, targets): return (outputs - targets).square()
            def dataset(split): return [(torch.ones(1), torch.ones(1) * NUMBER)] * 32
        """)
    )
    facts = "loss_type: MEAN_SQUARED_ERROR\ntarget_metric_name: loss\nhigher_is_better: false\n"
    facts += "validation_target_value: -1\nbatch_size: 8\nstep_hint: 20\nmax_allowed_runtime_sec: 9"
    (tmp_path / "task.yaml").write_text(f"code: task.py\nframework: pytorch\n{facts}")
    flags |= {"workload": tmp_path / "task.yaml"}
    algoperf.run(**flags, max_global_steps=2)
    edit(path, monkeypatch)
    with pytest.raises(InputError, match=r"__init__\.py was"):
        algoperf.run(**flags, resume_last_run=True)
    (tmp_path / "task.py").write_text((tmp_path / "task.py").read_text() + "# Mended.")
    with pytest.raises(InputError, match=r"task\.py was"):
        algoperf.run(**flags, resume_last_run=True)
    assert algoperf.run(**flags, resume_last_run=True, allow_code_change=True)[0].global_step > 2


@pytest.mark.parametrize(("asked", "kept"), [(None, [8, 12]), (True, [1, 4, 8, 12]), (False, [12])])
def test_a_trial_keeps_its_last_two_checkpoints_unless_asked(flags, asked, kept):
    (result,) = algoperf.run(**flags, save_intermediate_checkpoints=asked)
    assert checkpoint_steps(result.folder) == kept


def test_a_resume_deletes_none_that_were_being_kept(flags):
    algoperf.run(**flags, save_intermediate_checkpoints=True, max_global_steps=4)
    algoperf.run(**flags, resume_last_run=True, max_global_steps=8)
    (result,) = algoperf.run(**flags, resume_last_run=True)
    assert checkpoint_steps(result.folder) == [1, 4, 8, 12]


STUDY = {"workloads": "mnist", "scale": "smoke", "tuning_ruleset": "external", "trials": 1}
STUDY |= {"check": False, "data_dir": DATA_DIR}


def starts(root, name):
    return [read_json(x)["started_at"] for x in sorted(root.glob(f"{name}/**/result.json"))]


def test_a_comparison_redoes_what_changed_and_keeps_the_rest(package, tmp_path, caplog):
    path, root = package(), tmp_path / "study"
    algorithms = "adamw", f"mine={submission_of(path)}"
    study = STUDY | {"studies": 1, "cost": "steps", "experiment_dir": root}
    caplog.set_level("INFO", "absl")

    def compare(**others):
        algoperf.compare(*algorithms, **study, **others)
        (trial,) = root.glob("mine/*/*/trial_1")
        losses = {row["validation/loss"] for row in eval_rows(trial)}
        return starts(root, "adamw"), starts(root, "mine"), len(losses) > 1

    baseline, first, moves = compare()
    assert moves
    original = path.read_text()
    edit(path)
    assert compare(allow_code_change=True) == (baseline, first, True)
    kept, second, moves = compare()
    assert kept == baseline and second != first and not moves
    assert f"{path.parent.name}/__init__.py was " in caplog.text

    path.write_text(original)
    as_of_another_release(root / "adamw")
    assert compare() == (baseline, first, True)
    assert "Kept from another release of algoperf: 1 trial." in caplog.text


def test_an_edit_during_a_comparison_stops_it(package, tmp_path):
    path = package()
    path.write_text(path.read_text() + "open(__file__, 'a').write('#')\n")
    with pytest.raises(InputError, match="has changed while trials were running"):
        algoperf.compare(submission_of(path), **STUDY, experiment_dir=tmp_path / "study")


def test_seconds_of_two_sittings_are_timed_again(tmp_path, caplog):
    root = tmp_path / "study"
    study = STUDY | {"studies": 3, "experiment_dir": root}
    caplog.set_level("INFO", "absl")
    algoperf.compare("nadamw", **study)
    early = starts(root, "nadamw")
    (tmp_path / "broken.py").write_text("import torch, absent")
    with pytest.raises(InputError, match="absent"):
        algoperf.compare("nadamw", tmp_path / "broken.py", **study | {"check": True})
    algoperf.compare("nadamw", "copy=nadamw", **study, cost="steps")
    assert starts(root, "nadamw") == early

    algoperf.compare("nadamw", "copy=nadamw", **study)
    assert "6 earlier runs did not take turns with the baseline" in caplog.text
    again = starts(root, "nadamw"), starts(root, "copy")
    rounds = list(zip(*again, strict=True))
    assert min(again[0]) > max(early) and all(
        max(a) < min(b) for a, b in itertools.pairwise(rounds)
    )
    assert len(list(root.glob(".set_aside/**/result.json"))) == 6
    algoperf.compare("nadamw", "copy=nadamw", **study)
    assert (starts(root, "nadamw"), starts(root, "copy")) == again


def test_a_state_of_another_structure_is_refused(flags, mine):
    path = mine("import optax\nsubmission = jax_submission(optax.lion)")
    flags |= {"framework": "jax", "optimizer": str(path)}
    algoperf.run(**flags, max_global_steps=4)
    path.write_text(path.read_text().replace("lion", "adam"))
    with pytest.raises(InputError, match="another structure"):
        algoperf.run(**flags, resume_last_run=True, allow_code_change=True)


def test_a_checkout_that_hides_an_installed_package_is_the_one_that_counts(package, tmp_path):
    hidden, used = package(), tmp_path / "checkout"
    shutil.copytree(hidden.parents[1], used)
    (used := used / hidden.parent.name / "__init__.py").write_text(OPTIMIZER)
    (path := tmp_path / "work/mine.py").parent.mkdir()
    path.write_text(
        f"import sys, torch\nsys.path.insert(0, {str(used.parents[1])!r})\n"
        f"from {used.parent.name} import Mine"
    )
    study = STUDY | {"studies": 1, "experiment_dir": tmp_path / "study"}
    algoperf.compare(f"mine={path}:Mine", **study)
    first = starts(tmp_path / "study", "mine")
    edit(used)
    algoperf.compare(f"mine={path}:Mine", **study)
    assert starts(tmp_path / "study", "mine") > first


def test_a_jax_trial_of_the_first_releases_keeps_their_schedule(flags, mine):
    code = "import optax\nsubmission = jax_submission(optax.sgd, batch_sizes={'mnist': 8})"
    flags |= {"optimizer": str(mine(code))}
    flags |= {"framework": "jax", "scale": "mini", "hparams": "lr=0.1", "eval_splits": "validation"}
    flags |= {"config": ["step_hint=10", "eval_period_steps=5"]}
    (part,) = algoperf.run(**flags, max_global_steps=10)
    meta_data = read_json(path := part.folder / "meta_data_0.json")
    path.write_text(json.dumps({x: meta_data[x] for x in meta_data if x != "rate_delivery"}))
    algoperf.run(**flags, resume_last_run=True)
    *_, at_its_end, last = (row["validation/loss"] for row in eval_rows(part.folder))
    assert last == at_its_end
