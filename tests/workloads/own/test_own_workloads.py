"""A user's own workload, through the real runner."""

import re
import shutil

import numpy as np
import pytest
from support import ROOT, both_frameworks, eval_rows, final_arrays, runner, without_times

import algoperf
from algoperf import InputError, random_utils, spec
from algoperf.cli.main import main

EXAMPLE = ROOT / "examples" / "spirals"
DEFINITION = """
code: code.py
framework: FRAMEWORK
loss_type: MEAN_SQUARED_ERROR
target_metric_name: loss
higher_is_better: false
validation_target_value: 0
batch_size: 8
step_hint: 50
max_allowed_runtime_sec: 60
data: {size: 37}
"""
DATA = """
import numpy as np

def dataset(split, size):
    tokens = np.random.default_rng(len(split)).integers(5, size=(size, 3))
    pairs = [({"tokens": row, "scale": 0.5}, float(row.sum())) for row in tokens]
    return None if split == "test" else pairs

def loss(outputs, targets):
    return (outputs - targets[:, None]) ** 2

def metrics(outputs, targets):
    return {"median_target": np.median(targets), "rows": len(outputs)}
"""
MODELS = {
    "pytorch": """
from torch import nn

class model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Embedding(5, 4), nn.Conv1d(3, 2, 1), nn.BatchNorm1d(2), nn.Flatten(),
            nn.LayerNorm(8), nn.Dropout(0.5), nn.Linear(8, 2),
        )

    def forward(self, inputs):
        return self.layers(inputs["tokens"]) * inputs["scale"][:, None]
""",
    "jax": """
from flax import linen as nn

class model(nn.Module):
    @nn.compact
    def __call__(self, inputs, train, dropout_rate=0.5):
        x = nn.Conv(2, 1)(nn.Embed(5, 4)(inputs["tokens"]))
        x = nn.LayerNorm()(nn.BatchNorm(not train)(x).reshape(len(x), -1))
        return nn.Dense(2)(nn.Dropout(dropout_rate)(x, not train)) * inputs["scale"][:, None]
""",
}


@pytest.fixture
def write(tmp_path, flags):
    def write(framework="pytorch", code="", definition=""):
        (tmp_path / "code.py").write_text(DATA + MODELS[framework] + code)
        (tmp_path / "sums.yaml").write_text(DEFINITION.replace("FRAMEWORK", framework) + definition)
        return flags | {"framework": framework, "workload": tmp_path / "sums.yaml"}

    return write


def test_the_documented_example_reaches_its_target_and_is_scored(flags, tmp_path):
    page = (ROOT / "docs/how-to/add-a-workload.md").read_text()
    texts = [(EXAMPLE / name).read_text() for name in ("definition.yaml", "spirals.py")]
    assert all(text in page for text in texts)
    assert sum(text.count("\n") for text in texts) < 40
    typed = re.search(r"algoperf (run .*spirals.*)", page)[1].replace(
        "examples", str(EXAMPLE.parent)
    )
    assert main([*typed.split(), f"--experiment_dir={tmp_path}/runs", "--rng_seed=0"]) == 0

    last = eval_rows(tmp_path / "runs/nadamw/spirals_pytorch/trial_1")[-1]
    assert last["validation/accuracy"] > 0.95 and last["validation/num_examples"] == 2000
    assert main(["score", f"{tmp_path}/runs", f"--output_dir={tmp_path}/out"]) == 0
    header, row = (tmp_path / "out/time_to_targets.csv").read_text().split()
    assert header == "submission,spirals" and float(row.split(",")[1]) <= last["score"]


@both_frameworks
def test_it_counts_each_example_once_and_resumes_exactly(write, framework):
    flags = write(framework) | {"hparams": "dropout_rate=0.2,learning_rate=0.05"}
    (whole,) = algoperf.run(**flags | {"experiment_name": "whole"})
    algoperf.run(**flags, max_global_steps=8)
    (resumed,) = algoperf.run(**flags, resume_last_run=True)
    assert final_arrays(resumed.folder) == final_arrays(whole.folder)

    first, *_, last = eval_rows(whole.folder)
    targets = np.random.default_rng(len("validation")).integers(5, size=(37, 3)).sum(axis=1)
    assert (last["validation/rows"], last["validation/median_target"]) == (37, np.median(targets))
    assert last["validation/loss"] < first["validation/loss"] and "test/loss" not in last
    assert "not a workload of the benchmark" in whole.provenance["unofficial_because"]


def test_augmentation_from_the_global_generators_resumes_exactly(write):
    noisy = """
import random, torch
plain = dataset

class Noisy(list):
    def __getitem__(self, index):
        inputs, target = super().__getitem__(index)
        return inputs, target + random.random() + np.random.rand() + torch.rand(()).item()

def dataset(split, size):
    return Noisy(plain(split, size)) if split == "train" else plain(split, size)
"""
    flags = write(code=noisy)
    (whole,) = algoperf.run(**flags | {"experiment_name": "whole"})
    algoperf.run(**flags, max_global_steps=8)
    (resumed,) = algoperf.run(**flags, resume_last_run=True)
    assert final_arrays(resumed.folder) == final_arrays(whole.folder)


@both_frameworks
def test_submissions_see_types_dropout_and_batch_norm(write, framework):
    workload = algoperf.load_workload(write(framework)["workload"], framework)
    rng = random_utils.PRNGKey(0)
    params, state = workload.init_model_fn(rng)
    inputs = {"tokens": np.arange(12).reshape(4, 3) % 5, "scale": np.ones(4, np.float32)}
    if framework == "pytorch":
        import torch

        inputs = {name: torch.from_numpy(array) for name, array in inputs.items()}
        types, output = workload.model_params_types.values(), ["layers.6.weight", "layers.6.bias"]
    else:
        import jax

        types, output = jax.tree.leaves(workload.model_params_types), ["Dense_0"]
    assert sorted(each.name for each in types) == [
        *("BATCH_NORM_BIAS", "BATCH_NORM_SCALE", "BIAS", "BIAS", "CONV_WEIGHT", "EMBEDDING"),
        *("LAYER_NORM_BIAS", "LAYER_NORM_SCALE", "WEIGHT"),
    ]
    assert list(filter(workload.is_output_params, workload.param_shapes)) == output

    def call(mode, update=False, **rate):
        nonlocal state
        mode = spec.ForwardPassMode[mode]
        out, state = workload.model_fn(params, {"inputs": inputs}, state, mode, rng, update, **rate)
        return out.tolist()

    before, plain = call("EVAL"), call("TRAIN", dropout_rate=0.0)
    assert call("TRAIN") != plain == call("TRAIN", dropout_rate=0.0)
    assert call("EVAL") == before
    call("TRAIN", update=True)
    assert call("EVAL") != before


@pytest.mark.slow
def test_two_ranks_train_it_as_one_does(flags):
    flags |= {"workload": EXAMPLE / "definition.yaml"}
    (one,) = algoperf.run(**flags | {"experiment_name": "one"})
    assert runner(flags, ranks=2).returncode == 0
    two = eval_rows(flags["experiment_dir"] / "test/spirals_pytorch/trial_1")
    expected = without_times(eval_rows(one.folder))
    assert without_times(two) == [pytest.approx(row, rel=1e-5) for row in expected]


def test_a_submission_that_does_not_know_it_gets_its_batch_size(own, write, seen):
    refuses = "def get_batch_size(name): raise ValueError(name)"
    flags = own(top=refuses, update="seen.append(len(batch['targets']))")
    algoperf.run(**flags | {"workload": write()["workload"], "scale": "full"}, max_global_steps=2)
    assert seen == [8, 8]


def test_the_batch_size_of_the_full_scale_is_used(own, write, seen):
    refuses = "def get_batch_size(name): raise ValueError(name)"
    flags = own(top=refuses, update="seen.append(len(batch['targets']))")
    path = write(definition="scales.full.batch_size: 5")["workload"]
    algoperf.run(**flags | {"workload": path, "scale": "full"}, max_global_steps=1)
    assert seen == [5]


def test_a_variant_trains_the_changed_model(own, tmp_path, seen):
    (tmp_path / "thin.yaml").write_text("base: mnist\nscales: {smoke: {model.width: 3}}")
    flags = own(init="seen.append(workload.param_shapes['net.layer1.bias'].shape_tuple)")
    (result,) = algoperf.run(**flags | {"workload": tmp_path / "thin.yaml"})
    assert seen == [(3,)] and result.folder.parent.name == "thin_pytorch"


def test_an_edited_workload_does_not_resume_but_a_moved_one_does(write, tmp_path):
    flags = write()
    algoperf.run(**flags, max_global_steps=2)
    (tmp_path / "moved").mkdir()
    for name in ("code.py", "sums.yaml"):
        shutil.copy(tmp_path / name, tmp_path / "moved")
    algoperf.run(**flags | {"workload": tmp_path / "moved/sums.yaml"}, resume_last_run=True)
    for change, subject in [
        ({"code": "\nEDITED = True"}, "code.py"),
        ({"definition": "eval_batch_size: 4"}, "data_fingerprint"),
    ]:
        with pytest.raises(InputError, match=f"{subject} was"):
            algoperf.run(**write(**change), resume_last_run=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"code": "del loss"}, r"lacks the function loss\(outputs, targets\)"),
        ({"code": "loss = lambda o, t: o.mean()"}, "a value for each example"),
        ({"code": "model = lambda: 3"}, "must return a torch.nn.Module, not this int"),
        ({"code": "dataset = lambda split, size: iter([])"}, "is empty"),
        ({"code": "dataset = lambda split, size: []"}, "is empty"),
        ({"code": "dataset = lambda split, size: [1, 2]"}, "must be a pair"),
        ({"code": "dataset = lambda split, size: [('a', 1)]"}, "not a str"),
        ({"code": "dataset = lambda _, size: [(np.ones(n), 1) for n in (1, 2)]"}, "sizes differ"),
        ({"definition": "model: {depth: 3}"}, "model cannot be called.*depth"),
        ({"definition": "test_target_value: 1\nscales.smoke.test_target_value: 1"}, "no test"),
        ({"definition": "scales.smoke.target_metric_name: row"}, "Did you mean 'rows'"),
        ({"definition": "scales.smoke.framework: jax"}, "Use --framework=jax"),
        ({"definition": "scales.smoke.code: gone.py"}, "gone.py is not a file"),
    ],
)
def test_a_fault_is_named(write, change, message):
    with pytest.raises(InputError, match=message):
        algoperf.run(**write(**change))
