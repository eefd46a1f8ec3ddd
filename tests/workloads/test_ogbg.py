"""The graph network's definition, loss and metrics. The conformance suite checks its numbers."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import both_frameworks, read_json, shared

import algoperf
from algoperf import spec
from algoperf.conformance.subject import Subject
from algoperf.data import stream
from algoperf.engines.base import map_leaves
from algoperf.workloads.base import EvalBatch
from algoperf.workloads.ogbg.metrics import mean_average_precision


def native(framework, array):
    return torch.from_numpy(array) if framework == "pytorch" else array


@both_frameworks
def test_facts(framework):
    workload = algoperf.load_workload("ogbg", framework, rules="v0.6")
    facts = {
        "validation_target_value": 0.28098,
        "test_target_value": 0.268729,
        "max_allowed_runtime_sec": 12_011,
        "eval_period_time_sec": 240,
        "step_hint": 52_000,
        "eval_batch_size": 32_768,
        "num_train_examples": 350_343,
        "num_eval_train_examples": 43_793,
        "loss_type": spec.LossType.SOFTMAX_CROSS_ENTROPY,
        "activation_fn_name": "relu",
        "hidden_dims": (256,),
        "latent_dim": 256,
        "num_message_passing_steps": 5,
    }
    assert {name: getattr(workload, name) for name in facts} == facts
    assert not workload.has_reached_validation_target(
        {"validation/mean_average_precision": 0.28098}
    )


@both_frameworks
@pytest.mark.parametrize(
    ("name", "in_jax"), [("ogbg", "Dense_15"), ("ogbg_model_size", "Dense_18")]
)
def test_the_real_output_layer(framework, name, in_jax):
    workload = algoperf.load_workload(name, framework)
    outputs = [key for key in workload.param_shapes if workload.is_output_params(key)]
    assert outputs == ([in_jax] if framework == "jax" else ["decoder.weight", "decoder.bias"])


@both_frameworks
def test_the_metrics_are_the_references_and_come_from_the_whole_split(framework):
    expected = read_json(shared("reference/ogbg.json"))["metrics"]
    workload = algoperf.load_workload("ogbg", framework)
    labels, logits, mask = (np.float32(expected[key]) for key in ("targets", "logits", "weights"))
    loss = workload.loss_fn(*(native(framework, each) for each in (labels, logits, mask)))
    tallies = [
        workload.tally(
            {"logits": logits[rows], "loss": np.asarray(loss["per_example"])[rows]},
            EvalBatch({"targets": labels[rows], "weights": mask[rows] > 0}, 0),
        )
        for rows in (slice(2), slice(2, 5), slice(5, 6))
    ]
    names = ("accuracy", "loss", "mean_average_precision")
    assert workload.summarize(tallies) == pytest.approx({name: expected[name] for name in names})


@given(
    arrays(np.float32, (9, 3), elements=st.sampled_from([-200, -1, 0, 0.5, 3, 20, 30])),
    arrays(np.int8, (9, 3), elements=st.integers(-1, 1)),
)
def test_average_precision_is_a_sum_over_thresholds(logits, labels):
    tasks = []
    for scores, truth in zip(torch.tensor(logits).sigmoid().numpy().T, labels.T, strict=True):
        scores, truth = scores[truth >= 0], truth[truth >= 0]
        if truth.any():
            levels = set(scores)
            gains = (truth[scores == at].sum() * truth[scores >= at].mean() for at in levels)
            tasks.append(sum(gains) / truth.sum())
    expected = np.mean(tasks) if tasks else math.nan
    assert mean_average_precision(logits, labels) == pytest.approx(expected, nan_ok=True)


def test_a_model_that_gives_nan_has_no_score():
    assert math.isnan(mean_average_precision(np.float32([[np.nan], [0]]), np.int8([[1], [0]])))


@both_frameworks
def test_misuse_is_refused(framework):
    workload = algoperf.load_workload("ogbg", framework, "smoke")
    ones = native(framework, np.ones((2, 128), np.float32))
    for arguments in ((ones, ones), (ones, ones, ones[:1]), (ones[0], ones[0], ones[0])):
        with pytest.raises(ValueError, match="one two-dimensional shape"):
            workload.loss_fn(*arguments)
    with pytest.raises(ValueError, match="must be None"):
        workload.model_fn(None, {}, {}, spec.ForwardPassMode.EVAL, None, False)


@both_frameworks
def test_a_molecules_logits_do_not_depend_on_its_batch(framework, tmp_path):
    subject = Subject("ogbg", framework, tmp_path)
    weights = subject.smoke.perturbed()

    def logits(*rows):
        batch = subject.smoke.workload.lay_out(subject.data.load("train", np.array(rows), None))
        assert batch["weights"].dtype == (np.float32 if framework == "jax" else bool)
        return subject.smoke.run(weights, batch, training=False).logits

    np.testing.assert_allclose(logits(3, 7, 1)[1], logits(7)[0], atol=1e-5)


def test_a_shard_gives_the_same_outputs_alone_as_under_data_parallel(tmp_path):
    subject = Subject("ogbg", "pytorch", tmp_path)
    graphs = subject.data.train_batches(8, 0, stream.Shard(devices=2))(0)["inputs"]
    model = subject.smoke.native(subject.smoke.perturbed())[0].eval()
    whole = map_leaves(torch.from_numpy, graphs)
    halves = [model(map_leaves(lambda rows, n=n: rows.chunk(2)[n], whole)) for n in (0, 1)]
    torch.testing.assert_close(torch.cat(halves), model(whole))
