"""Both bundled versions follow the published update rule, written out here in float64."""

import collections
import importlib.util
import math

import jax
import numpy as np
import pytest
import torch
from support import ROOT, both_frameworks, read_json

import algoperf

STEPS = 10
Point = collections.namedtuple(
    "Point", "learning_rate one_minus_beta1 beta2 weight_decay warmup_factor grad_clip"
)


def load(framework):
    path = ROOT / f"submissions/nadamw/submission_{framework}.py"
    module_spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(module_spec)
    module_spec.loader.exec_module(module)
    return module


class Quadratic:
    """The mean loss is |weights - target|² / 2, so the gradient is weights - target."""

    step_hint = 8

    def model_fn(self, params, *_, **__):
        return params["w"], None

    def loss_fn(self, targets, weights, *_):
        return {"summed": 2 * ((weights - targets) ** 2).sum(), "n_valid_examples": 4}


def expected_path(weights, targets, point):
    b1, b2, m, v = 1 - point.one_minus_beta1, point.beta2, 0, 0
    warmup = point.warmup_factor * Quadratic.step_hint
    for t, target in enumerate(targets, 1):
        g = weights - target
        g *= min(1, (point.grad_clip or math.inf) / np.linalg.norm(g))
        m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * g * g
        direction = (b1 * m + (1 - b1) * g) / (1 - b1**t) / (np.sqrt(v / (1 - b2**t)) + 1e-8)
        decayed = min(1, (t - 1 - warmup) / (Quadratic.step_hint - warmup))
        share = (t - 1) / warmup if t - 1 < warmup else (1 + math.cos(math.pi * decayed)) / 2
        weights = weights - point.learning_rate * share * (direction + point.weight_decay * weights)
        yield weights


@both_frameworks
@pytest.mark.parametrize(
    "point", [Point(0.1, 0.2, 0.9, 0.3, 0.25, None), Point(0.1, 0.1, 0.6, 0, 0, 1.5)]
)
def test_the_update_rule(framework, point):
    start, *targets = np.random.default_rng(0).normal(size=(STEPS + 1, 5)).astype(np.float32)
    convert = jax.numpy.array if framework == "jax" else torch.tensor
    params = {"w": convert(start)}
    params = params if framework == "jax" else torch.nn.ParameterDict(params)
    submission, workload = load(framework), Quadratic()
    state = submission.init_optimizer_state(workload, params, None, point, None)
    for step, expected in enumerate(expected_path(start.astype(float), targets, point)):
        batch = {"targets": convert(targets[step])}
        state, params, _ = submission.update_params(
            workload, params, None, None, point, batch, None, state, [], step, None
        )
        np.testing.assert_allclose(params["w"].tolist(), expected, rtol=0, atol=2e-6)


@both_frameworks
def test_self_tuning_uses_the_last_published_point(framework):
    last = read_json(ROOT / "submissions/nadamw/tuning_search_space.json")[-1]
    assert load(framework).Settings()._asdict() == last | {"grad_clip": None}


def test_the_jax_step_compiles_once_across_evals_and_a_resume(flags, caplog):
    flags |= {"framework": "jax"}
    with jax.log_compiles():
        algoperf.run(**flags, max_global_steps=6)
        algoperf.run(**flags, resume_last_run=True)
    assert sum(message.startswith("Compiling jit(train_step)") for message in caplog.messages) == 2
