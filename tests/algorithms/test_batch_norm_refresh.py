"""Eval-time weights get BatchNorm statistics of their own, and training never sees those."""

import jax
import numpy as np
import pytest
import torch
from support import both_frameworks, curve, final_arrays
from toy_workloads import Loop, assert_close, on_device

import algoperf
from algoperf import random_utils

DEFINITION = """
code: code.py
framework: {framework}
loss_type: MEAN_SQUARED_ERROR
target_metric_name: loss
higher_is_better: false
validation_target_value: 0
batch_size: 8
step_hint: 50
max_allowed_runtime_sec: 60
"""
DATA = """
import numpy as np

def dataset(split):
    return [(row, row[:2]) for row in np.random.default_rng(0).normal(size=(40, 3))]

def loss(outputs, targets):
    return (outputs - targets) ** 2
"""
MODELS = {
    "pytorch": """
from torch import nn

def model():
    return nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2, momentum=0.01), nn.Dropout(0.5))
""",
    "jax": """
from flax import linen as nn

class model(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        gain = self.variable("constants", "gain", lambda: np.float32(2))
        return gain.value * nn.BatchNorm(not train, momentum=0.99)(nn.Dense(2)(x))
""",
}
INPUTS = np.random.default_rng(0).normal(3, 2, size=(6, 8, 3))
AVERAGED = {"lr": 0.1, "warmup_factor": 0, "average_decay": 0.5, "batch_norm_batches": 3}


@pytest.fixture
def definition(tmp_path, framework):
    (tmp_path / "code.py").write_text(DATA + MODELS[framework])
    (tmp_path / "normed.yaml").write_text(DEFINITION.format(framework=framework))
    return tmp_path / "normed.yaml"


def start(definition, framework, micro_batches=1):
    workload = algoperf.load_workload(definition, framework)
    weights = workload.init_model_fn(random_utils.PRNGKey(0))
    torch.manual_seed(0)
    return Loop("adamw", framework, workload, weights, micro_batches, **AVERAGED)


def train(loop, framework, inputs):
    return loop.step(on_device({"inputs": inputs, "targets": inputs[:, :2]}, framework))


def statistics(loop, framework):
    if framework == "jax":
        assert loop.model_state["constants"]["gain"] == 2
        return jax.tree.map(np.array, loop.model_state["batch_stats"]["BatchNorm_0"])
    layer = loop.params[1]
    return {"mean": layer.running_mean.numpy().copy(), "var": layer.running_var.numpy().copy()}


@both_frameworks
@pytest.mark.parametrize("parts", [1, 2])
def test_the_statistics_are_those_of_the_eval_weights_on_the_last_batches(
    definition, caplog, framework, parts
):
    loop = start(definition, framework, parts)
    assert ("normalises each of the 2 micro-batches" in caplog.text) == (parts == 2)
    for inputs in INPUTS:
        train(loop, framework, inputs)
    weights = loop.evaluated()
    if framework == "jax":
        outputs = INPUTS[-3:] @ weights["Dense_0"]["kernel"] + weights["Dense_0"]["bias"]
    else:
        outputs = INPUTS[-3:] @ weights["0.weight"].T + weights["0.bias"]
    outputs = np.concatenate([outputs[:, first::parts] for first in range(parts)])
    variance = outputs.var(axis=1, ddof=framework == "pytorch").mean(axis=0)
    expected = {"mean": outputs.mean(axis=(0, 1)), "var": variance}
    assert_close(statistics(loop, framework), expected, 1e-4)


@both_frameworks
def test_training_does_not_depend_on_when_evals_fall(definition, framework):
    ends = []
    for evaluates in (False, True):
        loop = start(definition, framework)
        for inputs in INPUTS:
            if evaluates:
                loop.evaluated()
            weights = train(loop, framework, inputs)
        ends.append([weights, statistics(loop, framework)])
    assert_close(*ends, 0)


@both_frameworks
def test_a_resume_is_exact(flags, definition, framework):
    flags |= {"framework": framework, "workload": definition, "optimizer": "schedule_free_adamw"}
    (whole,) = algoperf.run(**flags | {"experiment_name": "whole"})
    algoperf.run(**flags, max_global_steps=4)
    (resumed,) = algoperf.run(**flags, resume_last_run=True)
    assert final_arrays(resumed.folder) == final_arrays(whole.folder)
    assert curve(resumed.folder) == curve(whole.folder) and whole.outcome == "budget_spent"
