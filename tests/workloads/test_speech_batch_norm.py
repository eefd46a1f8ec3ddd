"""The masked BatchNorm layers: their figures, their freezing, and how they act across ranks."""

import functools
import importlib
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from speech_support import (
    CONFORMER,
    DEEPSPEECH,
    FIGURES,
    MODELS,
    assert_matches,
    both_models,
    paddings,
)
from support import FRAMEWORKS, python

from algoperf import spec
from algoperf.conformance.compare import figure_gap
from algoperf.conformance.probes import PROBES
from algoperf.conformance.subject import Subject
from algoperf.definitions import load_definition
from algoperf.pytorch_utils import update_batch_norm_fn
from algoperf.workloads import conversion, recipe
from algoperf.workloads.librispeech import jax_layers
from algoperf.workloads.librispeech.conformance import utterances

CASE = FIGURES["batch_norm"]
X, SLOPE = recipe.uniform("bn_x", (4, 5, 3)), recipe.uniform("bn_dy", (4, 5, 3))
PADDINGS = paddings([5, 2, 4, 1], 5)
SCALE, BIAS = np.float32([0, 0.5, -0.25]), np.float32([0.1, 0, -0.2])
MOMENTUM = 0.25
TRAIN, EVAL = spec.ForwardPassMode.TRAIN, spec.ForwardPassMode.EVAL


def pytorch_layer(name):
    models = importlib.import_module(f"algoperf.workloads.{name}.librispeech_pytorch.models")
    layer = models.BatchNorm(3, MOMENTUM)
    gain = {CONFORMER: "scale", DEEPSPEECH: "weight"}[name]
    getattr(layer, gain).data, layer.bias.data = torch.tensor(SCALE), torch.tensor(BIAS)
    return layer


def call(layer, x=X, padded=PADDINGS):
    return layer(torch.as_tensor(x), torch.as_tensor(padded))


def jax_call(statistics, x=X, padded=PADDINGS, update=True, use_running=False):
    variables = {"params": {"scale": SCALE, "bias": BIAS}, "batch_stats": statistics}
    outputs, new = jax_layers.BatchNorm(MOMENTUM).apply(
        variables, x, padded, use_running, mutable=["batch_stats"] if update else []
    )
    return outputs, new.get("batch_stats", statistics)


def fresh_statistics():
    return {"mean": np.zeros(3, np.float32), "var": np.ones(3, np.float32)}


def assert_statistics(mean, variance, expected):
    np.testing.assert_allclose(mean, expected["running_mean"], rtol=0, atol=1e-6)
    np.testing.assert_allclose(variance, expected["running_var"], rtol=0, atol=1e-6)


@both_models
@pytest.mark.parametrize("momentum_shape", [None, (), (1,), (3,), "buffer"])
def test_a_pytorch_layer_goes_through_a_freeze_and_back(name, momentum_shape):
    layer = pytorch_layer(name)
    if momentum_shape == "buffer":
        del layer.momentum
        layer.register_buffer("momentum", torch.tensor([MOMENTUM]))
    elif momentum_shape is not None:
        layer.momentum = torch.full(momentum_shape, MOMENTUM)
    for expected in CASE["after_each_call"]:
        update_batch_norm_fn(layer, expected["update_batch_norm"])
        x = torch.tensor(X, requires_grad=True)
        outputs = call(layer, x)
        outputs.backward(torch.tensor(SLOPE))
        assert_matches(outputs, CASE["train_outputs"])
        assert_matches(x.grad, CASE["input_gradient"])
        assert_statistics(layer.running_mean, layer.running_var, expected)
    assert_matches(call(layer.eval()), CASE["eval_outputs"])
    assert_statistics(layer.running_mean, layer.running_var, expected)


def test_the_jax_layer_goes_through_a_freeze_and_back():
    statistics = fresh_statistics()
    for expected in CASE["after_each_call"]:
        layer = jax.jit(
            functools.partial(jax_call, statistics, update=expected["update_batch_norm"])
        )
        outputs, pull_back, statistics = jax.vjp(layer, X, has_aux=True)
        assert_matches(outputs, CASE["train_outputs"])
        assert_matches(pull_back(SLOPE)[0], CASE["input_gradient"])
        assert_statistics(statistics["mean"], statistics["var"], expected)
    outputs, statistics = jax_call(statistics, use_running=True)
    assert_matches(outputs, CASE["eval_outputs"])
    assert_statistics(statistics["mean"], statistics["var"], expected)


@both_models
def test_frozen_statistics_survive_infinity_and_a_new_momentum_survives_a_freeze(name):
    layer = pytorch_layer(name)
    held = layer.running_mean
    for momentum in (MOMENTUM, 1.0):
        layer.momentum, before = momentum, layer.running_var.clone()
        update_batch_norm_fn(layer, False)
        call(layer, X * np.inf)
        assert torch.equal(layer.running_var, before)
        update_batch_norm_fn(layer, True)
        with torch.no_grad():
            call(layer)
    np.testing.assert_allclose(held, X[PADDINGS == 0].mean(axis=0), atol=1e-6)


@pytest.mark.parametrize("name", [*MODELS, "jax"])
def test_padding_never_reaches_outputs_or_statistics(name):
    def run(x, padded):
        if name == "jax":
            outputs, statistics = jax_call(fresh_statistics(), x, padded)
            return np.asarray(outputs), statistics["mean"], statistics["var"]
        layer = pytorch_layer(name)
        return call(layer, x, padded).detach().numpy(), layer.running_mean, layer.running_var

    outputs, *statistics = run(np.where(PADDINGS[..., None] == 1, np.nan, X), PADDINGS)
    assert_matches(outputs, CASE["train_outputs"])
    assert_statistics(*statistics, CASE["after_each_call"][0])
    outputs, *statistics = run(X, np.ones_like(PADDINGS))
    assert not outputs.any() and np.isfinite(np.stack(statistics)).all()


@pytest.mark.parametrize(
    ("name", "framework"),
    [
        pytest.param(name, framework, marks=[pytest.mark.slow] if is_slow else [])
        for name in FIGURES
        if name.startswith("librispeech") and FIGURES[name]
        for framework in FRAMEWORKS
        for is_slow in [name not in MODELS or framework == "jax"]
    ],
)
def test_the_full_models_batch_statistics(name, framework):
    overrides = {"model.use_specaug": False, "model.batch_norm_momentum": 1.0}
    probe = PROBES[framework](load_definition(name, overrides=overrides))
    subject, batch = Subject(name, framework, Path()), utterances(framework, True)
    weights = subject.figure_weights()
    if framework == "jax":

        def new_state(params, state):
            return probe.workload.model_fn(params, batch, state, TRAIN, None, True, 0.0)[1]

        state = conversion.flatten({}, jax.jit(new_state)(*probe.native(weights)))
    else:
        state = probe.run(weights, batch, training=True).state
    found = subject.to_pytorch(probe.workload.definition, weights | state)
    for statistic, figure in FIGURES[name]["batch_statistics"].items():
        assert_matches(found[statistic], figure)


@both_models
@pytest.mark.slow_cases("conformer")
def test_jax_can_be_told_which_statistics_to_use(name):
    probe = Subject(name, "jax", Path()).smoke
    (params, state), batch = probe.native(probe.perturbed()), utterances("jax", True)

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def run(mode, use_running):
        (logits, _), new_state = probe.workload.model_fn(
            params, batch, state, mode, None, True, 0.0, use_running_average_bn=use_running
        )
        return logits, new_state

    (running, first), (of_batch, second) = run(TRAIN, True), run(EVAL, False)
    assert jax.tree.all(jax.tree.map(np.array_equal, (first, second), (state, state)))
    np.testing.assert_allclose(running, run(EVAL, None)[0], atol=1e-5)
    np.testing.assert_allclose(of_batch, run(TRAIN, None)[0], atol=1e-5)
    assert not np.allclose(running, of_batch, atol=1e-3)
    # The benchmark's JAX models have that argument where all its others have the dropout rate.
    with pytest.raises(TypeError, match="use_running_average_bn by name"):
        probe.workload.model_fn(params, batch, state, TRAIN, None, True, False)


@pytest.mark.slow
def test_two_ranks(tmp_path):
    finished = python(Path(__file__).with_name("speech_rank.py"), tmp_path, *MODELS, ranks=2)
    assert finished.returncode == 0, finished.stderr
    two_ranks = [torch.load(tmp_path / f"{rank}.pt") for rank in range(2)]
    for name in MODELS:
        expected, ranks = FIGURES[name]["two_ranks"], [each[name] for each in two_ranks]
        assert_matches(torch.cat([rank["outputs"] for rank in ranks]), expected["outputs"])
        statistic = expected["statistic"]
        for number, rank in enumerate(ranks):
            for key in ("summed", "grad_norm"):
                assert rank[key] == pytest.approx(expected[key], rel=FIGURES["tolerance"])
            figure = expected[f"on_rank_{number}"]
            assert figure_gap(rank["updated"][statistic].numpy(), figure) * figure["rms"] <= 1e-6
            torch.testing.assert_close(rank["frozen"], rank["aligned"], rtol=0, atol=0)
            assert torch.equal(rank["frozen_outputs"], rank["outputs"])
        first, second = (rank["updated"][statistic] for rank in ranks)
        assert torch.equal(first, second) == (name == DEEPSPEECH)
        for rank in ranks:
            assert torch.equal(rank["aligned"][statistic], (first + second) / 2)
