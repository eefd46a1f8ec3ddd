"""Translation's search and metrics."""

import numpy as np
import pytest
import torch
from language_support import eval_batches, evaluate, in_framework, measured, open_data
from support import DATA_DIR, ROOT, both_frameworks, python, read_json

import algoperf
from algoperf import InputError, spec
from algoperf.conformance.subject import Subject
from algoperf.data import stream
from algoperf.engines.base import map_leaves
from algoperf.workloads import recipe
from algoperf.workloads.wmt import base, beam_search, jax_workload, pytorch_workload
from algoperf.workloads.wmt.conformance import sentence_pairs

OPERATIONS = {"jax": jax_workload.OPERATIONS, "pytorch": pytorch_workload.operations("cpu")}


def plain_search(next_logits, length):
    """The benchmark's search for one sentence, with lists, no cache and no early stop."""
    live, finished = [(0.0, [0])], []
    for count in range(1, length):
        scores = torch.as_tensor(next_logits([tokens for _, tokens in live])).log_softmax(-1)
        candidates = [
            (total + score, [*tokens, token])
            for (total, tokens), row in zip(live, scores.tolist(), strict=True)
            for token, score in enumerate(row)
        ]
        best = sorted(candidates, reverse=True)[:8]
        finished += [
            (total / ((5 + count) / 6) ** 0.6, each) for total, each in best if each[-1] == 2
        ]
        live = [each for each in best if each[1][-1] != 2][:4]
    score, tokens = max(finished or live)
    return tokens[1:] + [0] * (length - len(tokens)), score


def search_table(framework, table):
    """`table[sentence, step, last token]` holds the logits."""
    ops = OPERATIONS[framework]
    logits, rows = ops.from_numpy(table), ops.from_numpy(np.arange(len(table))[:, None])

    def decode(tokens, position, seen, cache):
        return logits[rows, position, tokens], cache

    return map(np.asarray, beam_search.search(ops, decode, None, *table.shape[:2]))


@both_frameworks
def test_the_search_finds_what_the_reference_finds(framework):
    expected = measured("wmt")["beam_search"]
    table = 3 * recipe.uniform("beam_table", (4, 10, 12, 12))
    table[:, :3, :, 2] = table[2, :, :, 2] = table[3, :6, :, 2] = -30
    tokens, scores = search_table(framework, table)
    assert tokens.tolist() == [row + [0] * (9 - len(row)) for row in expected["best_tokens"]]
    assert scores == pytest.approx(expected["best_scores"], rel=1e-5)


@both_frameworks
@pytest.mark.parametrize("liking_for_the_end", [-40, -2, 3])
def test_stopping_early_changes_no_result(framework, liking_for_the_end):
    table = 4 * recipe.uniform("table", (40, 12, 9, 9))
    table[..., 2] += liking_for_the_end
    for logits, tokens, score in zip(table, *search_table(framework, table), strict=True):
        expected = plain_search(
            lambda live, at=logits: np.array([at[len(x) - 1, x[-1]] for x in live]), 12
        )
        assert (tokens.tolist(), score) == (expected[0], pytest.approx(expected[1], rel=1e-5))


@pytest.mark.slow
@both_frameworks
def test_the_full_model_translates_as_the_reference_does(framework, tmp_path):
    expected, subject = measured("wmt")["decode"], Subject("wmt", framework, tmp_path)
    params, _ = subject.full.native(subject.figure_weights())
    inputs = OPERATIONS[framework].from_numpy(sentence_pairs(framework, False)["inputs"])
    assert subject.full.workload.translate(params, inputs, 8).tolist() == expected["tokens"]


@pytest.mark.parametrize("case", ["corpus", "smoothing", "too_short"])
def test_bleu_is_the_reference_s(case):
    expected = measured("wmt")["metrics"][case]
    found = base.corpus_bleu(expected["hypotheses"], expected["references"])
    assert found == pytest.approx(expected["bleu"], rel=1e-6)


def test_metrics_are_of_the_whole_split_and_leave_padding_out():
    data = open_data("wmt", "smoke")
    workload, tallies = algoperf.load_workload("wmt", "pytorch", "smoke"), []
    for batch in eval_batches(data, "validation"):
        targets = batch.batch["targets"]
        outputs = {
            "best": targets.copy(),
            "translations": targets.copy(),
            "loss": 0 * targets + 3.0,
        }
        for array in outputs.values():
            array[batch.real :] = 9
        tallies.append(workload.tally(outputs, batch))
    assert batch.real == 2
    assert workload.summarize(tallies) == {"accuracy": 1, "loss": 3, "bleu": pytest.approx(100)}

    ended, endless = np.array([5, 6, 2, 7, 2]), np.array([5, 6, 7])
    assert batch.context(ended) == batch.context(ended[:3]) != batch.context(endless)
    assert batch.context(endless) == batch.context(np.array([5, 2]))


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    path = tmp_path_factory.mktemp("wmt") / "narrow.yaml"
    mini = "{num_validation_examples: 256, model: {width: 64, heads: 4}}"
    path.write_text(f"base: wmt\nscales.mini: {mini}")
    return path


@pytest.fixture(scope="module")
def trained(narrow):
    """The mini data, and weights that translate it half well."""
    data, workload = open_data(narrow, "mini"), algoperf.load_workload(narrow, "pytorch", "mini")
    model, _ = workload.init_model_fn(np.zeros(2))
    optimizer = torch.optim.Adam(model.parameters(), 0.008, (0.9, 0.95))
    batches = data.train_batches(16, 0, stream.Shard())
    for step in range(200):
        batch = map_leaves(torch.from_numpy, workload.lay_out(batches(step)))
        logits, _ = workload.model_fn(
            model, batch, None, spec.ForwardPassMode.TRAIN, None, True, 0.0
        )
        optimizer.zero_grad()
        workload.loss_fn(batch["targets"], logits, batch["weights"])["summed"].backward()
        optimizer.step()
    weights = {name: value.numpy() for name, value in model.state_dict().items()}
    metrics = evaluate("pytorch", data, weights, 128)
    assert 5 < metrics["validation/bleu"] < 95
    return data, weights, metrics


def test_the_cache_changes_no_translation(trained):
    data, weights, _ = trained
    probe, _ = in_framework("pytorch", data.definition, weights)
    (model, _), length = probe.native(weights), data.definition.model.length
    inputs = torch.from_numpy(eval_batches(data, "validation", 12)[0].batch["inputs"])
    for row, found in zip(inputs, probe.workload.translate(model, inputs, length), strict=True):

        @torch.no_grad()
        def next_logits(live, row=row):
            # The model moves its targets right, and sees the start token only by doing so.
            targets = torch.tensor([[*tokens[1:], 1] for tokens in live])
            return model({"inputs": row.expand(len(live), -1), "targets": targets}, 0.0)[:, -1]

        assert found.tolist() == plain_search(next_logits, length)[0]


def same_metrics(found, expected):
    assert found == pytest.approx(expected, rel=1e-5)
    assert found["validation/bleu"] == expected["validation/bleu"]


def test_jax_translates_as_pytorch_does(trained):
    data, weights, expected = trained
    same_metrics(evaluate("jax", data, weights, 100), expected)


@pytest.mark.parametrize(
    ("framework", "ranks", "devices"),
    [("pytorch", 2, 1), ("pytorch", 3, 1), ("jax", 2, 2)],
)
@pytest.mark.slow
def test_bleu_is_the_same_on_any_number_of_ranks(
    trained, narrow, tmp_path, framework, ranks, devices
):
    _, weights, expected = trained
    np.savez(tmp_path / "weights.npz", **weights)
    paths = DATA_DIR, tmp_path / "weights.npz", tmp_path / "metrics.json"
    script, env = ROOT / "tests/helpers/language_support.py", {"JAX_NUM_CPU_DEVICES": str(devices)}
    finished = python(script, framework, narrow, "mini", *paths, ranks=ranks, env=env)
    assert finished.returncode == 0, finished.stderr
    same_metrics(read_json(paths[-1]), expected)


def test_a_model_of_nan_scores_nothing(trained):
    data, weights, _ = trained
    broken = {name: np.full_like(array, np.nan) for name, array in weights.items()}
    metrics = evaluate("pytorch", data, broken, 128)
    assert (metrics["validation/bleu"], metrics["validation/accuracy"]) == (0, 0)


@both_frameworks
def test_what_submissions_see(framework):
    workload = algoperf.load_workload("wmt_glu_tanh", framework, "smoke")
    shown = workload.pre_ln, workload.attention_temp, workload.activation, workload.glu
    assert shown == (True, 1.0, "tanh", True)
    outputs = [name for name in workload.param_shapes if workload.is_output_params(name)]
    assert outputs == ["shared_embedding" + ".weight" * (framework == "pytorch")]


@pytest.mark.parametrize(
    ("field", "value"), [("heads", 3), ("width", 2), ("activation", "gelu"), ("length", 1)]
)
def test_impossible_models_are_refused(field, value):
    with pytest.raises(InputError, match=f"model.{field}"):
        algoperf.load_workload("wmt", "pytorch", "smoke", overrides={f"model.{field}": value})
