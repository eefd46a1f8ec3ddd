"""MNIST's definition and data."""

import numpy as np
import pytest
from support import DATA_DIR, both_frameworks

import algoperf
from algoperf import spec, workloads
from algoperf.data import store, stream, tfds
from algoperf.datasets import labelled_images
from algoperf.definitions import load_definition
from algoperf.workloads.mnist import DATASETS


@both_frameworks
def test_facts(framework):
    workload = algoperf.load_workload("mnist", framework)
    facts = {
        "target_metric_name": "accuracy",
        "validation_target_value": 0.97,
        "test_target_value": 0.97,
        "max_allowed_runtime_sec": 60,
        "eval_period_time_sec": 10,
        "step_hint": 7813,
        "eval_batch_size": 10_000,
        "num_train_examples": 50_000,
        "num_eval_train_examples": 10_000,
        "num_validation_examples": 10_000,
        "num_test_examples": 10_000,
        "train_mean": 0.1307,
        "train_stddev": 0.3081,
        "loss_type": spec.LossType.SOFTMAX_CROSS_ENTROPY,
    }
    assert {name: getattr(workload, name) for name in facts} == facts
    with pytest.raises(AttributeError, match="read-only"):
        workload.step_hint = 1
    assert not workload.has_reached_validation_target({"validation/accuracy": 0.97})
    assert workload.has_reached_test_target({"test/accuracy": 0.9701})
    outputs = [key for key in workload.param_shapes if workload.is_output_params(key)]
    assert outputs == (
        ["Dense_1"] if framework == "jax" else ["net.layer2.weight", "net.layer2.bias"]
    )


def test_overrides_take_text_or_values_and_the_definition_is_locked():
    overrides = {"model.width": "2e2", "train_mean": "1e-3", "step_hint": 5, "torch_compile": "no"}
    definition = load_definition("mnist", overrides=overrides)
    assert [value for _, value in definition.overrides] == [200, 0.001, 5, False]
    assert definition.model.width == 200
    with pytest.raises(AttributeError, match="locked"):
        definition.model.depth = 2


def test_the_validation_split_is_the_benchmarks():
    order = tfds.stored_order("train", 60_000)
    assert list(order[:5]) == [16399, 1680, 47917, 17307, 27051]
    assert list(order[50_000:50_003]) == [17090, 30571, 27085]


def test_full_scale_pixels_are_not_divided_by_255(full_data_dir):
    prepared = store.open_prepared(DATASETS["full"], full_data_dir)
    data = workloads.open_data(load_definition("mnist"), prepared)
    inputs = data.train_batches(64, 0, stream.Shard())(0)["inputs"]
    assert (inputs.min(), inputs.max()) == pytest.approx((-0.4242, 827.23), rel=1e-4)


def test_the_mini_splits_are_balanced_mixed_and_apart():
    folder = store.open_prepared(DATASETS["mini"], DATA_DIR).folder
    pictures = set()
    for split, per_digit in [("train", 300), ("validation", 150), ("test", 50)]:
        images, labels = labelled_images.read(folder)[split]
        assert list(np.bincount(labels)) == [per_digit] * 10
        assert len(set(labels[:60])) > 6
        pictures |= {image.tobytes() for image in images}
    assert len(pictures) == 5000
