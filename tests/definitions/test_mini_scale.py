"""What the mini definitions change besides sizes, and that their targets hold."""

import math
import sys

import jax
import numpy as np
import pytest
from language_support import open_data
from support import TUNED_RATES, both_frameworks

import algoperf
from algoperf.conformance.probes import PROBES
from algoperf.data import stream
from algoperf.definitions import load_definition, workload_names
from algoperf.definitions.calibration import is_calibrated
from algoperf.rules import RULES
from algoperf.workloads.imagenet.crops import Cropping

BASES = [name for name in workload_names() if load_definition(name).base_name == name]


def initial(name, framework, **overrides):
    """In PyTorch's names."""
    workload = algoperf.load_workload(name, framework, "mini", overrides=overrides)
    params, state = workload.init_model_fn(np.asarray(jax.random.PRNGKey(0)))
    if framework == "pytorch":
        return {key: value.detach().numpy() for key, value in params.named_parameters()}
    return algoperf.weights_to_pytorch(workload, params, state)


@both_frameworks
def test_init_scale_multiplies_each_kind_of_parameter(framework):
    def scaled(hidden, output, bias):
        scales = {"hidden": hidden, "output": output, "bias": bias}
        return initial("criteo1tb", framework, **{f"init_scale.{k}": v for k, v in scales.items()})

    plain, changed = scaled(1, 1, 1), scaled(2, 4, 0.5)
    output = max(name for name in plain if name.startswith("top_mlp") and name.endswith("weight"))
    for name, value in plain.items():
        factor = 0.5 if name.endswith("bias") else 4 if name == output else 2
        np.testing.assert_allclose(changed[name], factor * np.asarray(value), rtol=1e-6)
        assert np.asarray(value).any()


@both_frameworks
def test_only_the_blank_starts_with_a_bias(framework):
    bias = initial("librispeech_deepspeech", framework, **{"model.blank_bias": 2.5})["lin.bias"]
    assert bias.tolist() == [2.5] + [0] * 12


def test_the_feature_gain_multiplies_the_features():
    def features(gain):
        data = open_data("librispeech_conformer", "mini", **{"data.feature_gain": gain})
        return data.load("validation", np.arange(3), None)["inputs"][0]

    assert features(1).any() and (features(4) == 4 * features(1)).all()


@pytest.mark.parametrize("overrides", [{}, {"data.flip": True}, {"data.crop_size": 24}])
@pytest.mark.parametrize("seed", [None, (0, 0)])
def test_uncropped_images_come_out_as_through_pillow(monkeypatch, overrides, seed):
    data = open_data("imagenet_resnet", "mini", **overrides)
    quick = data.load("train", np.arange(20), seed)
    monkeypatch.setattr(Cropping, "leaves_whole", lambda *_, **__: False)
    for key, expected in data.load("train", np.arange(20), seed).items():
        np.testing.assert_array_equal(quick[key], expected, strict=True)


def test_kept_slices_follow_the_seed_and_survive_a_submission_that_overwrites_them():
    used, fresh = (open_data("fastmri", "smoke", **{"data.center_fraction": 0.1}) for _ in "ab")
    other = used.train_batches(4, 1, stream.Shard())
    expected = fresh.load("train", np.arange(8), (2, 0))["inputs"]
    assert other(0) and (used.load("train", np.arange(8), (1, 0))["inputs"] != expected).any()
    used.load("train", np.arange(8), (2, 0))["inputs"][:] = 0
    assert (used.load("train", np.arange(8), (2, 5))["inputs"] == expected).all()


def test_denormals_are_flushed_during_a_pytorch_trial_alone(own, seen):
    flags = own(top="import torch", update="seen.append((torch.tensor(1e-30) * 1e-10).item())")
    algoperf.run(**flags)
    assert set(seen) == {0} and sys.float_info.min / 2 > 0


def test_a_variant_says_that_its_target_is_uncalibrated(flags):
    def reasons(name):
        chosen = {"workload": name, "scale": "mini", "max_global_steps": 1, "skip_evals": True}
        return algoperf.run(**flags | chosen)[0].provenance["unofficial_because"]

    assert reasons("ogbg") == reasons("finewebedu_lm") == ["mini scale"]
    assert reasons("ogbg_gelu") == ["mini scale", "uncalibrated target on ogbg_gelu"]


@pytest.mark.parametrize("name", sorted(set(workload_names()) - set(BASES)))
def test_a_variants_mini_model_can_be_built(name):
    assert PROBES["pytorch"](load_definition(name, "mini")).workload.param_shapes


def test_the_scored_workloads_have_their_targets_from_the_end_of_a_schedule():
    assert TUNED_RATES.keys() == set(RULES["v1.0"].workloads)
    for definition in (load_definition(name, "mini") for name in TUNED_RATES):
        assert definition.target_schedule == 0.75 and is_calibrated(definition)


@pytest.mark.slow
@both_frameworks
@pytest.mark.parametrize("name", BASES)
def test_the_baseline_reaches_the_target_and_a_rate_30_times_smaller_does_not(
    flags, name, framework
):
    flags |= {"workload": name, "framework": framework, "scale": "mini", "overwrite": True}
    flags |= {"eval_splits": "validation", "save_checkpoints": False}
    flags.pop("rng_seed", None)
    tuned, seeds = {}, [2]
    if name in TUNED_RATES:  # Such a target may be missed by one seed in ten.
        tuned, seeds = {"learning_rate": TUNED_RATES[name], "dropout_rate": 0.0}, [2, 3]
    runs = (algoperf.run(**flags, hparams=tuned or None, rng_seed=seed)[0] for seed in seeds)
    hit = next(run for run in runs if math.isfinite(run.time_to_target))
    slower = tuned | {"learning_rate": hit.hyperparameters["learning_rate"] / 30}
    (slow,) = algoperf.run(**flags, hparams=slower, rng_seed=2)
    assert slow.outcome == "budget_spent"
