"""Items, outputs, data sets and models in the forms that people have them."""

import runpy
import subprocess
import sys

import jax
import numpy as np
import pytest
import torch
from own_files import flax_model, pytorch_model, write_workload
from support import ROOT, both_frameworks, curve, final_arrays, runner

import algoperf
from algoperf import InputError
from algoperf.errors import InexactResumeError
from algoperf.spec import ForwardPassMode, ParameterType

ROWS = """
def rows(split):
    generator = np.random.default_rng(len(split))
    return [(generator.integers(1, 20, size=4), int(generator.integers(3))) for _ in range(37)]
"""
PAIRS = ROWS + "dataset = rows"
DICTS = (
    ROWS
    + """
def dataset(split):
    return [{"text": "a", "ids": x.tolist(), "idx": 7, "labels": y} for x, y in rows(split)]
"""
)
ENTROPY = {
    "pytorch": "def entropy(x, y): return F.cross_entropy(x.movedim(-1, 1), y, reduction='none')",
    "jax": "entropy = optax.softmax_cross_entropy_with_integer_labels",
}
ACCURACY = "def accuracy(x, y): return {'accuracy': (x.argmax(-1) == y).mean()}"
PLAIN = "loss, metrics = entropy, accuracy"


def classifier(framework, arguments="x", returned="logits", prelude=""):
    if framework == "jax":
        body = f"{prelude}\nlogits = nn.Dense(3)(nn.Embed(20, 5)(x).mean(1))\nreturn {returned}"
        return flax_model(body).replace("self, x,", f"self, {arguments},")
    layers = "self.table, self.head = nn.Embedding(20, 5), nn.Linear(5, 3)"
    body = f"{prelude}\nlogits = self.head(self.table(x).mean(1))\nreturn {returned}"
    return pytorch_model(layers, body).replace("self, x)", f"self, {arguments})")


@pytest.fixture
def prepare(flags, tmp_path):
    def write(framework, *code, fields="", **more):
        parts = ENTROPY[framework], ACCURACY, *code
        path = write_workload(
            tmp_path, framework, *parts, fields=fields, loss_type="SOFTMAX_CROSS_ENTROPY"
        )
        own = {"framework": framework, "workload": path, "optimizer": "adamw", "overwrite": True}
        return flags | own | {"tuning_search_space": "none", "hparams": "lr=0.05"} | more

    return write


def trained(flags):
    (result,) = algoperf.run(**flags)
    assert result.error is None, result.error
    return curve(result.folder)


def assert_resumes_exactly(flags):
    (whole,) = algoperf.run(**flags)
    expected = curve(whole.folder), final_arrays(whole.folder)
    algoperf.run(**flags, max_global_steps=8)
    (resumed,) = algoperf.run(**flags | {"overwrite": False}, resume_last_run=True)
    assert (curve(resumed.folder), final_arrays(resumed.folder)) == expected
    return expected[0]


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
def test_each_form_gives_the_results_of_pairs_and_a_plain_model(prepare, framework, form):
    code, model, fields = FORMS[form]
    expected = trained(prepare(framework, PAIRS, PLAIN, classifier(framework)))
    assert expected[-1]["train/loss"] < expected[0]["train/loss"]
    assert (
        trained(prepare(framework, *code, classifier(framework, **model), fields=fields))
        == expected
    )


@both_frameworks
def test_an_auxiliary_loss_trains_and_stays_out_of_the_evals(prepare, framework):
    def run(weight):
        code = f"""
        def loss(outputs, targets, training):
            return entropy(outputs[0], targets) + ({weight} if training else 0) * outputs[1]
        def metrics(outputs, targets):
            return accuracy(outputs[0], targets) | {{"size": outputs[1]}}
        """
        model = classifier(framework, returned="logits, (logits**2).mean()")
        return trained(prepare(framework, PAIRS, code, model))[-1]

    plain, idle = trained(prepare(framework, PAIRS, PLAIN, classifier(framework)))[-1], run(0)
    assert {name: idle[name] for name in plain} == pytest.approx(plain)
    heavy = run(100)
    assert heavy["validation/size"] < idle["validation/size"] / 2
    assert heavy["validation/loss"] < 1.5


SENTENCES = """
def dataset(split):
    generator = np.random.default_rng(len(split))
    return [generator.integers(1, 20, size=generator.integers(2, 7)) for _ in range(37)]

def padded(items, length):
    x = np.stack([np.pad(item, (0, length - len(item))) for item in items])
    return x, np.where(x > 0, x % 3, -100)

def loss(outputs, targets):
    return entropy(outputs, targets.clip(0)), targets >= 0

def metrics(outputs, targets, weights):
    return {"accuracy": np.average(outputs.argmax(-1) == targets, weights=weights)}
"""
TAGGERS = {
    "pytorch": "def model(): return nn.Sequential(nn.Embedding(20, 5), nn.Linear(5, 3))",
    "jax": "def model(): return nn.Sequential([nn.Embed(20, 5), nn.Dense(3)])",
}
TO_SIX = "def collate(items): return padded(items, 6)"
SORTING = """
def collate(items):
    items = sorted(items, key=len, reverse=True)
    return padded(items, len(items[0]))
"""


def assert_alike(actual, expected):
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours == pytest.approx(theirs, rel=1e-4)


@both_frameworks
@pytest.mark.slow_cases("jax")
def test_results_depend_on_neither_the_padding_nor_the_order_of_collate(prepare, framework):
    code = SENTENCES, TAGGERS[framework]
    expected = trained(prepare(framework, *code, TO_SIX, fields="eval_batch_size: 37"))
    assert_alike(trained(prepare(framework, *code, SORTING, fields="eval_batch_size: 5")), expected)


@both_frameworks
@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.slow
def test_two_ranks_collate_and_stream_as_one(prepare, framework, is_stream):
    stream = "listed = dataset\ndef dataset(split): return iter(listed(split))" * is_stream
    flags = prepare(framework, SENTENCES, TAGGERS[framework], SORTING, stream)
    expected = trained(flags)
    finished = runner(flags | {"nproc": 2})
    assert finished.returncode == 0, finished.stderr
    assert_alike(curve(next(flags["experiment_dir"].glob("test/*/trial_1"))), expected)


STREAM = (
    ROWS
    + """
import random

class Stream(torch.utils.data.IterableDataset):
    def __init__(self, split):
        self.rows, self.epoch = rows(split), 0

    def __iter__(self):
        self.epoch += 1
        for row in torch.randperm(37).roll(self.epoch):
            yield self.rows[row][0], self.rows[row][1] if {is_kept} else 0

dataset = Stream
"""
)
DROPPING = classifier("pytorch", returned="F.dropout(logits, 0.2, self.training)")


def test_a_stream_that_shuffles_itself_resumes_exactly(prepare):
    flags = prepare("pytorch", STREAM.format(is_kept="random.random() < 0.9"), PLAIN, DROPPING)
    rows = assert_resumes_exactly(flags)
    assert rows[-1]["validation/num_examples"] == 37
    assert trained(flags | {"rng_seed": 1}) != rows


def test_a_stream_that_cannot_be_repeated_is_not_resumed(prepare):
    stream = STREAM.format(is_kept="random.SystemRandom().random() < 0.5")
    stream += "def dataset(split): return Stream(split) if split == 'train' else rows(split)"
    flags = prepare("pytorch", stream, PLAIN, DROPPING)
    algoperf.run(**flags, max_global_steps=8)
    with pytest.raises(InexactResumeError, match="stream now gives other examples"):
        algoperf.run(**flags | {"overwrite": False}, resume_last_run=True)


def test_a_generator_is_read_in_order_for_epoch_after_epoch(prepare, seen):
    code = """
    def dataset(split):
        yield from ((np.full(4, row), row % 3) for row in range(20))
    """
    prelude = "self.training and len(x) == 8 and seen.extend(x[:, 0].tolist())"
    flags = prepare("pytorch", code, PLAIN, classifier("pytorch", prelude=prelude))
    trained(flags)
    assert seen == [row % 20 for row in range(12 * 8)]
    with pytest.raises(InputError, match="State num_train_examples"):
        algoperf.run(**flags, max_epochs=1)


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


def test_an_endless_eval_stream_needs_a_count(prepare):
    code = "import itertools\ndef dataset(split): return itertools.cycle(rows(split))"
    flags = prepare("pytorch", ROWS, code, PLAIN, MODEL)
    with pytest.raises(InputError, match=r"has not ended .* num_validation_examples"):
        algoperf.run(**flags | {"scale": "mini"})
    assert trained(flags)[-1]["validation/num_examples"] == 40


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


NNX = """
from flax import nnx

class Block(nnx.Module):
    def __init__(self, rngs):
        self.attention = nnx.MultiHeadAttention(2, 6, decode=False, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(6, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.dropout(self.norm(x + self.attention(x)))

class model(nnx.Module):
    def __init__(self, rngs):
        self.table = nnx.Embed(20, 6, rngs=rngs)
        self.body = nnx.Sequential(Block(rngs))
        self.head = nnx.Linear(6, 3, rngs=rngs)

    def __call__(self, ids):
        return self.head(self.body(self.table(ids)).mean(1))
"""


@pytest.fixture
def nnx_imports():
    pytest.importorskip("flax.nnx", exc_type=ImportError)


def test_a_linen_model_does_not_need_nnx():
    code = "import sys; sys.modules['flax.nnx'] = None; import algoperf.workloads.own.jax_workload"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.usefixtures("nnx_imports")
def test_an_nnx_model_has_its_modes_its_roles_and_its_own_outputs(prepare):
    path = prepare("jax", DICTS, PLAIN, NNX)["workload"]
    workload = algoperf.load_workload(str(path), "jax", "smoke")
    keys, batch = map(jax.random.PRNGKey, range(3)), {"ids": np.arange(12).reshape(3, 4)}
    params, state = workload.init_model_fn(key := next(keys))

    def forward(mode, rng=key, **rate):
        return workload.model_fn(params, {"inputs": batch}, state, mode, rng, True, **rate)

    code = runpy.run_path(path.with_name("net.py"))
    theirs = code["model"](code["nnx"].Rngs(0))
    theirs.eval()
    outputs, unchanged = forward(ForwardPassMode.EVAL)
    np.testing.assert_allclose(outputs, theirs(**batch), atol=1e-5)
    assert unchanged is state
    (first, moved), (second, _) = (forward(ForwardPassMode.TRAIN, rng) for rng in keys)
    assert not np.allclose(first, second)
    assert moved["body"]["layers"]["0"]["norm"]["mean"].any()
    theirs.train()
    theirs.body.layers[0].dropout.rate = 0.0
    undropped, _ = forward(ForwardPassMode.TRAIN, dropout_rate=0.0)
    np.testing.assert_allclose(undropped, theirs(**batch), atol=1e-5)
    split, types = workload.examination.roles.split(), workload.model_params_types
    assert split["Output layer"] == ["head/bias", "head/kernel"]
    assert split["Embeddings"] == ["table/embedding"] and len(split["Hidden matrices"]) == 4
    assert types["body"]["layers"]["0"]["attention"]["out"]["kernel"] is ParameterType.ATTENTION_OUT


@pytest.mark.usefixtures("nnx_imports")
def test_an_nnx_model_trains_and_resumes_exactly(prepare):
    rows = assert_resumes_exactly(prepare("jax", DICTS, PLAIN, NNX))
    assert rows[-1]["train/loss"] < rows[0]["train/loss"]


@pytest.mark.usefixtures("nnx_imports")
def test_an_nnx_model_is_refused_a_seed_of_its_own_and_a_precision_that_misses_it(prepare):
    with pytest.raises(InputError, match="does not reach the layers"):
        algoperf.run(**prepare("jax", DICTS, PLAIN, NNX), precision="bf16")
    seeded = "net = model\ndef model(): return net(nnx.Rngs(0))"
    with pytest.raises(InputError, match=r"Define model\(rngs\)"):
        algoperf.run(**prepare("jax", DICTS, PLAIN, NNX, seeded))


@pytest.mark.usefixtures("nnx_imports")
def test_nnx_dropout_that_a_call_keeps_on_in_evals_is_refused(prepare):
    model = NNX.replace("self.attention(x)))", "self.attention(x)), deterministic=False)")
    with pytest.raises(InputError, match="dropout stays on in evals, in body/layers/0/dropout"):
        algoperf.run(**prepare("jax", DICTS, PLAIN, model))


@pytest.mark.slow
@pytest.mark.usefixtures("nnx_imports")
def test_a_submissions_rate_reaches_nnx_dropout_that_has_no_stream(prepare):
    flags = prepare("jax", DICTS, PLAIN, NNX.replace("Dropout(0.5, rngs=rngs)", "Dropout(0.0)"))
    assert trained(flags) != trained(flags | {"hparams": "lr=0.05,dropout_rate=0.3"})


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
