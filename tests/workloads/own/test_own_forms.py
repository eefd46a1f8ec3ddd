"""Items, outputs and models in the forms that people have them."""

import functools

import numpy as np
import pytest
import torch
from own_classifier import (
    DICTS,
    PAIRS,
    PLAIN,
    ROWS,
    SENTENCES,
    SORTING,
    TAGGERS,
    TO_SIX,
    assert_alike,
    assert_resumes_exactly,
    classifier,
    trained,
    write_classifier,
)
from support import ROOT, both_frameworks

import algoperf
from algoperf import InputError


@pytest.fixture(scope="module")
def plain_curve(tmp_path_factory):
    """The curve of pairs and a plain model, which is trained once in each framework."""

    @functools.cache
    def curve(framework):
        folder = tmp_path_factory.mktemp(framework)
        return trained(write_classifier(folder, framework, PAIRS, PLAIN, classifier(framework)))

    return curve


OBJECT = """
import dataclasses, types

@dataclasses.dataclass
class Output:
    loss: object = None
    logits: object = None
    cache: object = None

def loss(outputs, targets): return entropy(outputs.logits, targets)
def metrics(outputs, targets): return accuracy(outputs[0], targets)
"""
FORMS = {
    "one column": ([DICTS, PLAIN], {}, "input_keys: ids"),
    "keywords": ([DICTS, PLAIN], {"arguments": "ids, mask=None", "prelude": "x = ids"}, ""),
    "any keywords": (
        [DICTS, PLAIN],
        {"arguments": "ids, **more", "prelude": "x = ids + more['idx'][:, None] - 7"},
        "",
    ),
    "the whole dict": ([DICTS, PLAIN], {"arguments": "batch", "prelude": "x = batch['ids']"}, ""),
    "a named target": (
        [DICTS.replace("labels", "kind"), PLAIN],
        {},
        "input_keys: [ids]\ntarget_keys: kind",
    ),
    "a dataclass": ([PAIRS, OBJECT], {"returned": "Output(logits=logits, cache=object())"}, ""),
    "any object": ([PAIRS, OBJECT], {"returned": "types.SimpleNamespace(logits=logits)"}, ""),
}


@both_frameworks
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow_cases("dict-jax", "target-jax", "column-jax", "any object-jax")
def test_each_form_gives_the_results_of_pairs_and_a_plain_model(
    prepare, plain_curve, framework, form
):
    code, model, fields = FORMS[form]
    expected = plain_curve(framework)
    assert expected[-1]["train/loss"] < expected[0]["train/loss"]
    assert (
        trained(prepare(framework, *code, classifier(framework, **model), fields=fields))
        == expected
    )


@both_frameworks
def test_an_auxiliary_loss_trains_and_stays_out_of_the_evals(prepare, plain_curve, framework):
    def run(weight):
        code = f"""
        def loss(outputs, targets, training):
            return entropy(outputs[0], targets) + ({weight} if training else 0) * outputs[1]
        def metrics(outputs, targets):
            return accuracy(outputs[0], targets) | {{"size": outputs[1]}}
        """
        model = classifier(framework, returned="logits, (logits**2).mean()")
        return trained(prepare(framework, PAIRS, code, model))[-1]

    plain, idle = plain_curve(framework)[-1], run(0)
    assert {name: idle[name] for name in plain} == pytest.approx(plain)
    heavy = run(100)
    assert heavy["validation/size"] < idle["validation/size"] / 2
    assert heavy["validation/loss"] < 1.5


@both_frameworks
@pytest.mark.slow_cases("jax")
def test_results_depend_on_neither_the_padding_nor_the_order_of_collate(prepare, framework):
    code = SENTENCES, TAGGERS[framework]
    expected = trained(prepare(framework, *code, TO_SIX, fields="eval_batch_size: 37"))
    assert_alike(trained(prepare(framework, *code, SORTING, fields="eval_batch_size: 5")), expected)


MODEL = classifier("pytorch")
REFUSED = {
    "sizes differ, from \\(2,\\) to .* collate": [
        "def dataset(split): return [(np.ones(2 + row % 2, int), 0) for row in range(9)]",
        *(PLAIN, MODEL),
    ],
    "which of ids, idx, kind is the target": [DICTS.replace("labels", "kind"), PLAIN, MODEL],
    "takes 'tokens', but its inputs are ids, idx": [
        *(DICTS, PLAIN, classifier("pytorch", arguments="tokens, idx")),
    ],
    "loader of batches": [
        *(ROWS, PLAIN, MODEL),
        "def dataset(split): return torch.utils.data.DataLoader(rows(split), 4)",
    ],
    "no 'log_prob', but only the arrays logits": [
        *(PAIRS, classifier("pytorch", returned="torch.distributions.Categorical(logits=logits)")),
        "def loss(outputs, targets): return -outputs.log_prob(targets)",
    ],
    "batch_first": [
        *(SENTENCES, TAGGERS["pytorch"]),
        "def collate(items): return [x.T for x in padded(items, 6)]",
    ],
    "batches differ in length.*weights": [
        *(SENTENCES, TAGGERS["pytorch"], SORTING),
        "def metrics(x, y): return accuracy(x[y >= 0], y[y >= 0])",
    ],
    "averages each example over all": [
        *(SENTENCES, TAGGERS["pytorch"], SORTING),
        "del metrics\ndef loss(x, y): return entropy(x, y).mean(1)",
    ],
    "can be read only once": [
        *(ROWS, PLAIN, MODEL),
        "once = iter(rows('train') * 2)",
        "def dataset(split): return once if split == 'train' else rows(split)",
    ],
    "does not reach the lazy spare.weight": [
        *(
            PAIRS,
            PLAIN,
            MODEL.replace("self.table, self", "self.spare = nn.LazyLinear(1); self.table, self"),
        ),
    ],
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_read_truly_is_refused(prepare, message):
    with pytest.raises(InputError, match=message):
        algoperf.run(**prepare("pytorch", *REFUSED[message], fields="eval_batch_size: 3"))


def test_a_column_that_the_model_does_not_get_is_named(prepare):
    code = DICTS.replace('"idx": 7', '"idx": 7, "more": {"size": 2}'), PLAIN
    model = classifier("pytorch", "ids, more, index=None", prelude="x = ids * more['size'][0] // 2")
    (finding,) = (
        x
        for x in algoperf.check(
            "adamw", workloads=str(prepare("pytorch", *code, model)["workload"])
        )
        if x.status != "passed"
    )
    assert "no argument for the column idx," in finding.message


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="This torch has no TorchScript.")
def test_a_scripted_model_trains_as_the_plain_one(prepare):
    plain = "def model(): return nn.Sequential(nn.Embedding(20, 2), nn.Flatten(), nn.Linear(8, 3))"
    scripted = "net = model\ndef model(): return torch.jit.script(net())"
    expected = trained(prepare("pytorch", PAIRS, PLAIN, plain))
    assert_alike(trained(prepare("pytorch", PAIRS, PLAIN, plain, scripted)), expected)


def test_a_flax_struct_keeps_its_methods(prepare):
    code = """
    import flax

    @flax.struct.dataclass
    class Output:
        logits: jax.Array
        def loss(self, targets): return entropy(self.logits, targets)

    def loss(outputs, targets): return outputs.loss(targets)
    """
    expected = trained(prepare("jax", PAIRS, "loss = entropy", classifier("jax")))
    assert (
        trained(prepare("jax", PAIRS, code, classifier("jax", returned="Output(logits)")))
        == expected
    )


def test_lazy_layers_are_seeded_and_have_their_roles(prepare):
    code = """
    def model():
        lazy = nn.LazyLinear(6), nn.LazyBatchNorm1d(), nn.ReLU(), nn.LazyLinear(3)
        return nn.Sequential(nn.Embedding(20, 5), nn.Flatten(), *lazy)
    """
    flags = prepare("pytorch", PAIRS, PLAIN, code, optimizer="muon")
    assert_resumes_exactly(flags)
    workload = algoperf.load_workload(str(flags["workload"]), "pytorch", "smoke")
    first, again, other = (workload.init_model_fn(np.full(2, x))[0] for x in (0, 0, 1))
    assert torch.equal(first[2].weight, again[2].weight)
    assert not torch.equal(first[2].weight, other[2].weight)
    assert first[3].num_batches_tracked == 0 and not first[3].running_mean.any()
    assert workload.examination.roles.split()["Hidden matrices"] == ["2.weight"]


def test_the_example_gpt_ties_its_head_and_holds_out_its_text():
    workload = algoperf.load_workload(
        str(ROOT / "examples/gpt/definition.yaml"), "pytorch", "smoke"
    )
    split = workload.examination.roles.split()
    assert split["Output layer"] == ["tokens.weight"] and len(split["Hidden matrices"]) == 8
    train, held_out = (
        set(
            bytes(torch.cat([x["labels"] for x in workload.source.dataset(name)]).tolist()).split(
                b"\n"
            )
        )
        for name in ("train", "validation")
    )
    assert len(held_out) > 50 and not train & held_out


@pytest.mark.slow
def test_the_example_gpt_goes_to_a_verdict_in_one_command(tmp_path):
    workload = str(ROOT / "examples/gpt/definition.yaml")
    scores = algoperf.compare("nadamw", "muon", workloads=workload, jobs=2, experiment_dir=tmp_path)
    assert "muon is faster than nadamw" in (tmp_path / "report/report.html").read_text(), scores
