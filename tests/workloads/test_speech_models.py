"""The parts of the speech workloads that the conformance suite does not reach."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import soundfile
import torch
from speech_support import CONFORMER, DEEPSPEECH, FIGURES, assert_matches, both_models, paddings
from support import both_frameworks, shared

import algoperf
from algoperf import InputError, spec
from algoperf.conformance.subject import Subject
from algoperf.workloads import recipe
from algoperf.workloads.base import EvalBatch
from algoperf.workloads.librispeech import features, jax_layers, metrics, pytorch_layers
from algoperf.workloads.librispeech.conformance import utterances
from algoperf.workloads.librispeech_deepspeech import jax_lstm
from algoperf.workloads.librispeech_deepspeech.librispeech_pytorch import models

TARGETS = {
    CONFORMER: (0.085884, 0.052981),
    f"{CONFORMER}_attention_temperature": (0.109977, 0.068065),
    f"{CONFORMER}_layernorm": (0.09731, 0.05996),
    f"{CONFORMER}_gelu": (0.094114, 0.056629),
    DEEPSPEECH: (0.119936, 0.074143),
    f"{DEEPSPEECH}_tanh": (0.150883, 0.098613),
    f"{DEEPSPEECH}_no_resnet": (0.131564, 0.079297),
    f"{DEEPSPEECH}_norm_and_spec_aug": (0.14342, 0.090976),
}


def native(framework, *arrays):
    return [torch.as_tensor(each) if framework == "pytorch" else each for each in arrays]


@pytest.mark.parametrize("name", TARGETS)
def test_facts(name):
    workload = algoperf.load_workload(name, "pytorch", rules="v0.6")
    validation, test = TARGETS[name]
    assert (workload.validation_target_value, workload.test_target_value) == (validation, test)
    assert not workload.has_reached_validation_target({"validation/wer": validation})
    assert workload.has_reached_test_target({"test/wer": test - 1e-6})
    budget = (58_015, 76_000) if name.startswith(CONFORMER) else (44_405, 38_400)
    assert (workload.max_allowed_runtime_sec, workload.step_hint) == budget
    expected = (128, 4, 15) if name.endswith("spec_aug") else (256, 2, 10)
    masks = workload.freq_mask_count, workload.time_mask_count
    assert (workload.eval_batch_size, *masks) == expected
    assert (workload.loss_type, workload.use_specaug) == (spec.LossType.CTC_LOSS, True)
    assert workload.use_gelu == name.endswith("gelu")
    with pytest.raises(NotImplementedError):
        _ = workload.train_mean


@both_models
@both_frameworks
def test_the_output_parameters(name, framework):
    workload = algoperf.load_workload(name, framework, "smoke")
    outputs = [key for key in workload.param_shapes if workload.is_output_params(key)]
    assert outputs == (["Dense_0"] if framework == "jax" else ["lin.weight", "lin.bias"])


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("model.heads", 0),
        ("model.width", 36),
        ("model.batch_norm_momentum", 1.5),
        ("model.log_mel", False),
        ("data.input_length", 400),
    ],
)
def test_an_impossible_model_is_refused(field, value):
    with pytest.raises(InputError, match=field):
        algoperf.load_workload(CONFORMER, "pytorch", overrides={field: value})


def test_the_mel_filters():
    expected = FIGURES["front_end"]["mel_filters"]["filter_sums"]
    assert_matches(features.mel_filters().sum(axis=0), expected)


@both_frameworks
def test_the_features_of_real_speech(framework):
    path = shared("samples/librispeech/LibriSpeech/test-clean/1089/134686/1089-134686-0001.flac")
    samples, _ = soundfile.read(path, dtype="int16")
    audio = np.float32([np.pad(samples, (0, 320_000 - len(samples)))])
    log_mel = jax.jit(jax_layers.log_mel) if framework == "jax" else pytorch_layers.LogMel()
    found, padded = log_mel(*native(framework, audio, paddings([len(samples)], 320_000)))
    assert found.shape == (1, 1998, 80)
    assert_matches(found[padded == 0], FIGURES["front_end"]["real_audio"]["features"])


@both_frameworks
def test_spec_augment_draws_the_benchmarks_masks(framework):
    examples, frames, real = 2000, 120, 100
    x, padded = np.ones((examples, frames, 80), np.float32), paddings([real] * examples, frames)

    def covered(*counts):
        if framework == "jax":
            augment = jax.jit(jax_layers.spec_augment, static_argnums=(3, 4))
            return np.asarray(augment(jax.random.key(0), x, padded, *counts)) == 0
        torch.manual_seed(0)
        return pytorch_layers.SpecAugment(*counts)(*native(framework, x, padded)).numpy() == 0

    one_each = covered(1, 1)
    in_time, in_frequency = one_each.all(axis=2), one_each.all(axis=1)
    assert np.array_equal(one_each, in_time[:, :, None] | in_frequency[:, None, :])
    for spans, widths, room in ((in_time, 5, real), (in_frequency, 27, 80)):
        counts = np.bincount(spans.sum(axis=1))
        assert len(counts) == widths
        assert np.abs(counts - examples / widths).max() < 4 * np.sqrt(examples / widths)
        assert list(np.flatnonzero(spans.any(axis=0))) == list(range(room))
        assert np.diff(spans, axis=1).sum(axis=1).max() == 2
    # Ten spans of two frames on average, which may overlap.
    share = covered(2, 10).all(axis=2)[:, :real].mean()
    assert share == pytest.approx(1 - 0.98**10, abs=0.005)


@both_frameworks
def test_spec_augment_is_on_in_training_only_whatever_the_dropout_rate(framework):
    workload = algoperf.load_workload(DEEPSPEECH, framework, "smoke")
    rng, batch = np.zeros(2, np.uint32), utterances(framework, True)
    params, state = workload.init_model_fn(rng)
    batch["inputs"] = native(framework, *batch["inputs"])

    def logits(mode, rng):
        return workload.model_fn(params, batch, state, mode, rng, False, 0.0)[0][0]

    run = jax.jit(logits, static_argnums=0) if framework == "jax" else logits
    for mode in spec.ForwardPassMode:
        is_steady = bool((run(mode, rng) == run(mode, rng + 1)).all())
        assert is_steady == (mode == spec.ForwardPassMode.EVAL)


@both_frameworks
def test_the_loss_counts_the_tokens_of_the_rows_that_are_kept(framework):
    expected = FIGURES["metrics"]["ctc"]
    loss_fn = algoperf.load_workload(CONFORMER, framework).loss_fn
    loss_fn = jax.jit(loss_fn) if framework == "jax" else loss_fn
    targets = native(framework, *utterances(framework, True)["targets"])
    logits = 4 * recipe.uniform("logits", (3, 25, 1024))

    def loss(frames, *mask):
        pair = native(framework, logits, paddings(frames, 25))
        return loss_fn(targets, pair, *native(framework, *mask) or [None], 0.1)

    whole = loss([25, 18, 11])
    np.testing.assert_allclose(whole["per_example"], expected["per_example"], rtol=1e-5)
    assert whole["n_valid_examples"] == expected["n_valid_examples"]
    # The second row has too few frames for its tokens.
    assert loss([25, 2, 11])["summed"] > 1e5
    kept = loss([25, 2, 11], np.float32([1, 0, 1]))
    assert float(kept["summed"]) == pytest.approx(sum(expected["per_example"][::2]), rel=1e-5)
    assert kept["n_valid_examples"] == 11


def test_greedy_decoding():
    case = FIGURES["metrics"]["greedy_decode"]
    rows = zip(case["frame_argmax"], case["real_frames"], strict=True)
    assert [list(metrics.collapse(np.array(row[:real]))) for row, real in rows] == case["decoded"]


def test_word_errors_are_the_benchmarks_with_the_ordinary_ones_beside_them():
    figures, tallies = FIGURES["metrics"]["wer"], []
    for case in figures["cases"]:
        tallies.append(metrics.count_errors(case["target"], case["hypothesis"]))
        assert tallies[-1] == {
            "errors": case["word_errors"],
            "words": case["num_words"],
            "plain_errors": case["plain_word_errors"],
            "plain_words": case["plain_num_words"],
        }
    summary = algoperf.load_workload(CONFORMER, "pytorch").summarize(tallies)
    assert (summary["wer"], summary["plain_wer"]) == pytest.approx((figures["wer"], 11 / 33))


def test_a_tally_leaves_out_padded_frames_and_filler_rows():
    workload = algoperf.load_workload(CONFORMER, "pytorch")
    targets = np.float32([[5, 6, 0], [7, 7, 7]]), paddings([2, 3], 3)
    outputs = {
        "best": np.array([[5, 0, 6, 9], [1, 1, 1, 1]]),
        "paddings": paddings([3, 4], 4),
        "loss": np.float32([3, 100]),
    }
    batch = EvalBatch({"targets": targets}, 1, lambda tokens: " ".join(map(str, tokens)))
    summary = workload.summarize([workload.tally(outputs, batch)])
    assert summary == {"ctc_loss": 1.5, "wer": 0, "plain_wer": 0}


def test_the_lstm_path_for_gpus_equals_the_one_for_cpus():
    torch.manual_seed(0)
    lstm = torch.nn.LSTM(6, 3, batch_first=True, bidirectional=True)
    x, lengths = torch.randn(3, 9, 6, requires_grad=True), torch.tensor([4, 8, 1])
    found = []
    padded = torch.tensor(paddings(lengths, 9))
    for run in (models.run_packed(lstm, x, lengths, padded), models.run_unpacked(lstm, x, lengths)):
        outputs = pytorch_layers.masked(run, padded)
        found.append([outputs, *torch.autograd.grad(outputs.sin().sum(), [x, *lstm.parameters()])])
    torch.testing.assert_close(*found)


def test_the_jax_lstms_own_derivative_serves_second_order_methods():
    kernels, driven = recipe.uniform("kernels", (2, 3, 12)), recipe.uniform("x", (5, 2, 2, 12))
    real, direction = recipe.uniform("real", (5, 2, 2, 1)) < 0.7, np.cos(9 * kernels)

    def derivatives(recur):
        def loss(kernels):
            return jnp.sin(recur(kernels, driven, real)).sum()

        slope = jax.jvp(loss, [kernels], [direction])[1]
        return slope, *jax.jvp(jax.grad(loss), [kernels], [direction])

    ours, plain = jax.jit(lambda: [derivatives(jax_lstm._recur), derivatives(jax_lstm._scan)])()
    for found, expected in zip(ours, plain, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@both_models
def test_autocast_leaves_features_statistics_and_loss_in_float32(name):
    probe = Subject(name, "pytorch", Path()).smoke
    weights, batch = probe.perturbed(), utterances("pytorch", True)
    tokens, _ = batch["targets"]
    tokens %= probe.workload.definition.model.classes
    exact = probe.run(weights, batch, training=True)
    model, _ = probe.native(weights)
    batch = {key: native("pytorch", *pair) for key, pair in batch.items()}
    exact_features = model.preprocessor(*batch["inputs"])
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(model.preprocessor(*batch["inputs"]), exact_features)
        mode = spec.ForwardPassMode.TRAIN
        logits, _ = probe.workload.model_fn(model, batch, None, mode, None, True, 0.0)
    assert logits[0].dtype == torch.bfloat16
    assert probe.workload.loss_fn(batch["targets"], logits)["summed"].dtype == torch.float32
    for key, expected in exact.state.items():
        np.testing.assert_allclose(model.state_dict()[key], expected, atol=0.01)
