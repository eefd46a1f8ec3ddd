"""The language model, and the loss that it shares with translation."""

import math

import numpy as np
import pytest
import torch
from language_support import eval_batches, evaluate, in_framework, measured, open_data
from support import both_frameworks

import algoperf
from algoperf import InputError, spec
from algoperf.conformance.compare import array_gap, figure_gap
from algoperf.conformance.probes import PytorchProbe
from algoperf.conformance.subject import Subject
from algoperf.workloads import recipe
from algoperf.workloads.base import EvalBatch
from algoperf.workloads.finewebedu_lm.conformance import token_sequences

NAME = "finewebedu_lm"


def native(framework, *arrays):
    return [torch.as_tensor(each) if framework == "pytorch" else each for each in arrays]


@pytest.mark.parametrize("framework", ["pytorch", pytest.param("jax", marks=pytest.mark.slow)])
def test_sharp_attention_matches_the_reference(framework, tmp_path):
    """With the scale near its real start, a fault in the rotation cannot hide."""
    figures, subject = measured(NAME), Subject(NAME, framework, tmp_path)
    weights = subject.figure_weights()
    weights |= {name: np.asarray(20 * x) for name, x in weights.items() if "attn_scale" in name}
    result = subject.full.run(weights, token_sequences(framework, False), training=False)
    expected, tolerance = (
        figures["eval_attn_scale_times_20"],
        figures["tolerance_attn_scale_times_20"],
    )
    assert figure_gap(result.logits, expected["outputs"]) < tolerance
    assert array_gap(result.loss["summed"], expected["loss"]["summed"]) < tolerance


@both_frameworks
def test_perplexity_is_the_reference_s(framework):
    expected, tallies = measured(NAME)["metrics"], []
    workload = algoperf.load_workload(NAME, framework, "smoke")
    for index, real in enumerate((2, 1)):
        targets = recipe.integers(f"metric_targets_{index}", (2, 3), 0, 5)
        logits = 4 * recipe.uniform(f"metric_logits_{index}", (2, 3, 5))
        losses = workload.loss_fn(*native(framework, targets, logits))["per_example"]
        tallies.append(workload.tally({"loss": np.asarray(losses)}, EvalBatch(None, real)))
    assert workload.summarize(tallies) == pytest.approx({x: expected[x] for x in ("loss", "ppl")})
    assert workload.summarize([(1e6, 1)])["ppl"] == math.inf


@both_frameworks
def test_the_loss_counts_tokens_and_refuses_other_shapes(framework):
    loss_fn = algoperf.load_workload(NAME, framework, "smoke").loss_fn
    logits = np.log(np.tile(np.float32([0.5, 0.25, 0.25]), (2, 4, 1)))
    labels, logits, mask = native(framework, np.zeros((2, 4), np.int32), logits, np.eye(2, 4))
    plain, masked = loss_fn(labels, logits), loss_fn(labels, logits, mask, label_smoothing=0.3)
    assert (plain["n_valid_examples"], masked["n_valid_examples"]) == (8, 2)
    assert float(plain["summed"]) == pytest.approx(8 * math.log(2))
    assert np.asarray(masked["per_example"]) == pytest.approx(np.eye(2, 4) * 1.2 * math.log(2))
    with pytest.raises(ValueError, match="do not fit labels"):
        loss_fn(labels, logits[0])


@both_frameworks
def test_an_eval_in_parts_gives_each_row_its_own_loss(framework):
    data = open_data(NAME, "smoke", num_eval_train_examples=20)
    weights = PytorchProbe(data.definition).perturbed()
    probe, converted = in_framework(framework, data.definition, weights)
    batch = probe.workload.lay_out(eval_batches(data, "train", 20)[0].batch)
    placed = dict(zip(batch, native(framework, *batch.values()), strict=True))
    found = probe.workload.predict(*probe.native(converted), placed)["loss"]
    assert array_gap(found, probe.run(converted, batch, False).loss["per_example"]) < 1e-5


def test_no_position_sees_a_later_one_and_one_hot_inputs_will_do():
    workload = algoperf.load_workload(NAME, "pytorch", "smoke")
    model, _ = workload.init_model_fn(np.zeros(2))

    def logits(inputs):
        mode = spec.ForwardPassMode.EVAL
        return workload.model_fn(model, {"inputs": inputs}, None, mode, None, False)[0]

    tokens = torch.arange(16)[None]
    changed = logits(torch.where(tokens == 9, 99, tokens)) != logits(tokens)
    assert changed.any(dim=-1)[0].tolist() == [False] * 9 + [True] * 7
    assert torch.equal(logits(torch.eye(260)[tokens]), logits(tokens))


def test_the_head_is_the_embedding_and_stays_so():
    workload = algoperf.load_workload(NAME, "pytorch", "smoke")
    (model, _), (other, _) = (workload.init_model_fn(np.array([0, seed])) for seed in (0, 1))
    other.load_state_dict(model.state_dict())
    assert other.lm_head.weight is other.embed_tokens.weight
    assert torch.equal(other.lm_head.weight, model.lm_head.weight)


@both_frameworks
def test_what_submissions_see(framework):
    workload = algoperf.load_workload(NAME, framework, "smoke", overrides={"model.length": 1024})
    outputs = [name for name in workload.param_shapes if workload.is_output_params(name)]
    assert outputs == ["embed" if framework == "jax" else "embed_tokens.weight"]
    assert workload.architecture.initial_attention_scale == pytest.approx(19.99859)
    full = algoperf.load_workload(NAME, framework)
    assert full.has_reached_validation_target({"validation/ppl": 22.2995})
    assert not full.has_reached_validation_target({"validation/ppl": 22.2996})
    assert not full.has_reached_validation_target({"validation/ppl": math.nan})
    assert full.has_reached_test_target({}) and full.test_target_value is None
    with pytest.raises(InputError, match=r"model.heads"):
        algoperf.load_workload(NAME, framework, "smoke", overrides={"model.heads": 8})


def test_eval_counts_are_rounded_up_whatever_the_batch_size():
    data = open_data(NAME, "smoke")
    assert (data.definition.num_validation_examples, data.definition.data.eval_multiple) == (5, 2)
    weights = PytorchProbe(data.definition).initial()
    for size in (1, 4, 7):
        assert evaluate("pytorch", data, weights, size)["validation/num_examples"] == 6
