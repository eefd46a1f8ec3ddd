"""What submissions see of the image workloads, and whole runs of them."""

import jax
import numpy as np
import pytest
import torch
from image_support import private_cache, run_full_size  # noqa: F401
from support import both_frameworks, eval_rows, read_json, shared

import algoperf
from algoperf import InputError, spec
from algoperf.cli.main import main
from algoperf.conformance.compare import figure_gap
from algoperf.conformance.subject import Subject
from algoperf.engines import inspection
from algoperf.harness.runner import run_trials
from algoperf.harness.settings import RunSettings
from algoperf.harness.trial.progress import Watcher
from algoperf.workloads import recipe
from algoperf.workloads.base import EvalBatch

BASES = ("cifar", "fastmri", "imagenet_resnet", "imagenet_vit")
TRAIN, EVAL = spec.ForwardPassMode.TRAIN, spec.ForwardPassMode.EVAL
ARRAY = {"jax": jax.numpy.asarray, "pytorch": torch.asarray}
slow_in_jax = pytest.mark.parametrize(
    "framework", ["pytorch", pytest.param("jax", marks=pytest.mark.slow)]
)
SHOWN = {
    "cifar": {"crop_size": 32, "padding_size": 4, "validation_target_value": 0.85},
    "imagenet_resnet": {
        "center_crop_size": 224,
        "resize_size": 256,
        "scale_ratio_range": (0.08, 1.0),
        "aspect_ratio_range": (0.75, 4 / 3),
        "train_mean": pytest.approx((255 * 0.485, 255 * 0.456, 255 * 0.406)),
        "train_stddev": pytest.approx((255 * 0.229, 255 * 0.224, 255 * 0.225)),
        "num_eval_train_examples": 50_176,
    },
    "imagenet_resnet_silu": {"use_silu": True, "use_gelu": False, "test_target_value": 0.6323},
    "imagenet_resnet_large_bn_init": {"bn_init_scale": 8.0, "validation_target_value": 0.76526},
    "imagenet_vit_map": {"use_map": True, "use_glu": False, "use_silu": False, "resize_size": 256},
    "fastmri": {"center_fractions": (0.08,), "accelerations": (4,), "use_layer_norm": False},
    "fastmri_model_size": {"num_channels": 64, "num_pool_layers": 3, "use_tanh": False},
}


@both_frameworks
@pytest.mark.parametrize("name", SHOWN)
def test_facts(name, framework):
    workload = algoperf.load_workload(name, framework)
    assert {fact: getattr(workload, fact) for fact in SHOWN[name]} == SHOWN[name]


@pytest.mark.parametrize(
    ("name", "in_pytorch", "in_jax"),
    [
        ("cifar", "fc", "Dense_0"),
        ("imagenet_vit_map", "head", "head"),
        ("fastmri", "up_conv.1.1", "Conv_0"),
        ("fastmri_model_size", "up_conv.0.1", "Conv_0"),
    ],
)
def test_the_output_parameters_are_the_last_layers(name, in_pytorch, in_jax):
    expected = {"pytorch": [f"{in_pytorch}.weight", f"{in_pytorch}.bias"], "jax": [in_jax]}
    for framework, keys in expected.items():
        workload = algoperf.load_workload(name, framework, "smoke")
        assert list(filter(workload.is_output_params, workload.param_shapes)) == keys


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("cifar", "model.stages", "[]"),
        ("cifar", "train_stddev", "[1, 0, 1]"),
        ("imagenet_resnet", "data.scale_ratio_range", "[1, 0.5]"),
        ("imagenet_resnet", "data.crop_size", "300"),
        ("imagenet_resnet_gelu", "model.use_silu", "true"),
        ("imagenet_vit", "model.heads", "5"),
        ("imagenet_vit", "model.patch_size", "15"),
        ("fastmri", "model.levels", "0"),
    ],
)
def test_an_impossible_override_is_refused_by_name(name, field, value):
    with pytest.raises(InputError, match=field):
        algoperf.load_workload(name, "pytorch", overrides={field: value})


@both_frameworks
def test_the_metrics_are_the_benchmarks(framework):
    workload = algoperf.load_workload("imagenet_vit", framework)
    logits = 3 * recipe.uniform("metric_logits", (6, 1000))
    targets = recipe.integers("metric_targets", (6,), 0, 1000)
    logits[[0, 2, 5], targets[[0, 2, 5]]] = 4
    losses = workload.loss_fn(*map(ARRAY[framework], (targets, logits)))["per_example"]
    outputs = {"logits": logits, "loss": np.asarray(losses)}
    metrics = workload.summarize([workload.tally(outputs, EvalBatch({"targets": targets}, 5))])
    assert metrics == pytest.approx({"accuracy": 0.4, "loss": 7.621772}, rel=1e-6)


@both_frameworks
def test_mixed_labels_give_mixed_losses_even_with_as_many_examples_as_classes(framework):
    workload, array = algoperf.load_workload("imagenet_vit", framework), ARRAY[framework]
    logits, labels = (
        recipe.uniform("logits", (1000, 1000)),
        recipe.integers("y", (2, 1000), 0, 1000),
    )

    def losses(targets):
        return np.asarray(workload.loss_fn(array(targets), array(logits), None, 0.1)["per_example"])

    first, second = np.eye(1000, dtype=np.float32)[labels]
    expected = 0.7 * losses(labels[0]) + 0.3 * losses(labels[1])
    np.testing.assert_allclose(losses(0.7 * first + 0.3 * second), expected, 1e-5)


def test_which_statistics_normalise_a_resnets_batch(tmp_path):
    subject = Subject("cifar", "pytorch", tmp_path)
    weights, batch = subject.smoke.perturbed(), subject.smoke_batch()
    running, own = (subject.smoke.run(weights, batch, x, x).logits for x in (False, True))
    with pytest.raises(ValueError, match="An eval cannot update"):
        subject.smoke.run(weights, batch, training=False, update_batch_norm=True)

    workload = algoperf.load_workload("cifar", "jax", "smoke")
    params, state = algoperf.weights_to_jax(workload, weights)
    batch = {"inputs": np.moveaxis(batch["inputs"], 1, -1)}
    model_fn = jax.jit(workload.model_fn, static_argnums=(3, 5, 6))
    for mode, update, use_running, expected, moves in [
        (EVAL, True, None, own, True),
        (TRAIN, True, True, running, False),
        (TRAIN, False, None, running, False),
        (TRAIN, False, False, own, False),
    ]:
        logits, after = model_fn(params, batch, state, mode, None, update, use_running)
        np.testing.assert_allclose(logits, expected, atol=1e-5)
        assert jax.tree.all(jax.tree.map(np.array_equal, after, state)) != moves
    with pytest.raises(TypeError, match="Pass dropout_rate by name"):
        workload.model_fn(params, batch, state, TRAIN, None, True, 0.1)


@slow_in_jax
@pytest.mark.parametrize("name", BASES[1:])
def test_an_image_of_the_official_size_gives_the_benchmarks_outputs(name, framework, tmp_path):
    measured = read_json(shared(f"reference/{name}.json"))
    subject = Subject(name, framework, tmp_path)
    if name == "fastmri":
        inputs = 2 * recipe.uniform("inputs", (1, 320, 320))
        batch = {"inputs": inputs, "targets": inputs}
    else:
        inputs = np.moveaxis(2 * recipe.uniform("inputs", (1, 3, 224, 224)), 1, -1)
        batch = subject.full.workload.lay_out({"inputs": inputs, "targets": np.zeros(1)})
    logits = subject.full.run(subject.figure_weights(), batch, False, False).logits
    assert figure_gap(logits, measured["eval_full_size"]["outputs"]) <= measured["tolerance_eval"]


@slow_in_jax
@pytest.mark.parametrize(
    ("name", "dataset", "sample", "examples"),
    [
        ("cifar", "cifar", "cifar10", 10),
        ("fastmri", "fastmri", "fastmri", 1),
        ("imagenet_resnet", "imagenet", "imagenet", 6),
        ("imagenet_vit", "imagenet", "imagenet", 6),
    ],
)
@pytest.mark.slow_cases("fastmri", "imagenet")
def test_a_sample_goes_from_raw_files_to_the_full_size_model(
    name, dataset, sample, examples, framework, tmp_path
):
    flags = f"--archives={shared(f'samples/{sample}')}", f"--data_dir={tmp_path}"
    assert main(["data", "prepare", dataset, *flags]) == 0
    first, second = eval_rows(run_full_size(name, framework, tmp_path).folder)
    assert second["validation/num_examples"] == examples
    assert np.isfinite(list(second.values())).all() and first["train/loss"] != second["train/loss"]


@pytest.mark.parametrize("name", BASES)
@pytest.mark.slow_cases("fastmri", "imagenet")
def test_jax_compiles_nothing_after_the_first_step_and_eval(name, flags):
    compilations, at_pauses = inspection.jax_counter(), []
    before = compilations()

    class Counter(Watcher):
        def paused(self, status):
            at_pauses.append((status.step, compilations()))

    (result,) = run_trials(RunSettings(**flags | {"workload": name, "framework": "jax"}), Counter())
    assert result.error is None and compilations() - before > 2
    assert at_pauses == [(step, at_pauses[0][1]) for step in (1, 3, 6)]
