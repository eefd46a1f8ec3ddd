"""The types and roles of a user's parameters follow from what the model computes."""

import random

import jax
import numpy as np
import pytest
import torch
from own_files import flax_model, pytorch_model, write_workload
from support import both_frameworks

import algoperf
from algoperf import InputError, random_utils
from algoperf.algorithms import parameters
from algoperf.cli import check
from algoperf.preflight import parts
from algoperf.preflight.findings import Finding
from algoperf.preflight.settings import CheckSettings

DATA = """
def dataset(split):
    return [(np.arange(row, row + 3) % 10, 0.0) for row in range(20)]

def loss(outputs, targets):
    first = outputs[0] if isinstance(outputs, tuple) else outputs
    return first.reshape(len(targets), -1) ** 2
"""
STEM = "self.ids = nn.Embedding(10, 6); self.body = nn.Linear(6, 6)"
HEAD = "self.head = nn.Linear(6, 10)"
NET = f"{HEAD}; {STEM}"
H = "h = self.body(self.ids(x)).relu()"
PLAIN = f"{H}; return self.head(h)"
USUAL = "head.weight head.bias", "ids.weight", "body.weight"


def raw(**shapes):
    return "; ".join(f"self.{n} = nn.Parameter(torch.ones({s}))" for n, s in shapes.items())


# The layers, the forward pass, and then the output layer, the embeddings and the hidden matrices.
PYTORCH = {
    "head first": (NET, PLAIN, *USUAL),
    "tied, table first": (
        f"{STEM}; {HEAD}; self.head.weight = self.ids.weight",
        PLAIN,
        *("ids.weight head.bias", "ids.weight", "body.weight"),
    ),
    "tied, head first": (
        f"{NET}; self.ids.weight = self.head.weight",
        PLAIN,
        *("head.weight head.bias", "head.weight", "body.weight"),
    ),
    "tied by F.linear": (
        STEM,
        f"{H}; return F.linear(h, self.ids.weight)",
        *("ids.weight", "ids.weight", "body.weight"),
    ),
    "two heads and the features": (
        f"self.value = nn.Linear(6, 1, bias=False); {NET}",
        f"{H}; return self.head(h), {{'value': self.value(h), 'features': h}}",
        *("value.weight head.weight head.bias", *USUAL[1:]),
    ),
    "heads written into slices": (
        f"self.value = nn.Linear(6, 1, bias=False); {NET}",
        f"{H}; y = torch.zeros(len(x), 3, 11); y[..., 1:] = self.head(h); "
        "y[..., :1] = self.value(h); return y",
        *("value.weight head.weight head.bias", *USUAL[1:]),
    ),
    "a head in training only": (
        f"self.aux = nn.Linear(6, 2, bias=False); {NET}",
        f"{H}; return (self.head(h), self.aux(h)) if self.training else self.head(h)",
        *("aux.weight head.weight head.bias", *USUAL[1:]),
    ),
    "norm, scale and activation last": (
        f"{NET}; self.norm = nn.LayerNorm(10); {raw(gain=(1, 1, 10))}",
        f"{H}; return (self.norm(self.head(h)) * self.gain).log_softmax(-1)",
        *USUAL,
    ),
    "residual": (NET, f"{H}; y = self.head(h)[..., :6]; y += h; return y + self.ids(x)", *USUAL),
    "a skip layer": (
        f"self.skip = nn.Linear(1, 10, bias=False); {NET}",
        f"{H}; return self.head(h) + self.skip(x[..., None].float())",
        *("skip.weight head.weight head.bias", *USUAL[1:]),
    ),
    "an unused layer, and a frozen head": (
        f"{NET}; self.spare = nn.Linear(10, 10); self.head.requires_grad_(False)",
        f"{H}; y = self.head(h); self.spare(y); return y",
        *(*USUAL[:2], "body.weight spare.weight"),
    ),
    "a Linear called embedding": (
        f"{NET}; self.to_embedding = nn.Linear(6, 6)",
        f"{H}; return self.head(self.to_embedding(h))",
        *(*USUAL[:2], "body.weight to_embedding.weight"),
    ),
    "no layers": (
        raw(w=(6, 4), b=4, table=(10, 6), where=(1, 3, 6), v=(6, 6), c=6, first=(1, 1, 6)),
        "h = torch.cat([self.first.expand(len(x), 1, 6), self.table[x] + self.where], 1); "
        "return (h @ self.v + self.c).relu() @ self.w + self.b",
        *("w b", "table where first", "v"),
    ),
    "prototypes": (
        f"{STEM}; {raw(centres=(4, 6))}",
        f"{H}; return -((h[..., None, :] - self.centres) ** 2).sum(-1)",
        *("centres", *USUAL[1:]),
    ),
    "recurrent": (
        f"{HEAD}; self.ids = nn.Embedding(10, 6); self.rnn = nn.LSTM(6, 6, batch_first=True)",
        "return self.head(self.rnn(self.ids(x))[0])",
        *(*USUAL[:2], "rnn.weight_ih_l0 rnn.weight_hh_l0"),
    ),
    "transformer": (
        f"{HEAD}; self.ids = nn.Embedding(10, 6); "
        "self.t = nn.TransformerEncoderLayer(6, 2, 4, batch_first=True)",
        "return self.head(self.t(self.ids(x)))",
        *USUAL[:2],
        "t.self_attn.in_proj_weight t.self_attn.out_proj.weight t.linear1.weight t.linear2.weight",
    ),
    "convolutions": (
        f"self.head = nn.Conv1d(2, 1, 1); self.c = nn.Conv1d(3, 2, 1); {STEM}",
        f"{H}; return self.head(self.c(h))",
        *(*USUAL[:2], "body.weight c.weight"),
    ),
}

FLAX_H = "h = nn.relu(nn.Dense(6, name='body')((ids := nn.Embed(10, 6, name='ids'))(x)))"
FLAX_PLAIN = f"{FLAX_H}; return nn.Dense(10, name='head')(h)"
FLAX_USUAL = "head/kernel head/bias", "ids/embedding", "body/kernel"
WRAPPED = flax_model(FLAX_PLAIN, name="Inner") + flax_model("return Inner(name='in')(x)")
FLAX = {
    "wrapped": (WRAPPED, "in/head/kernel in/head/bias", "in/ids/embedding", "in/body/kernel"),
    "rematerialised": (
        WRAPPED.replace("return Inner", "return nn.remat(Inner)"),
        *("in/head/kernel in/head/bias", "in/ids/embedding", "in/body/kernel"),
    ),
    "attend": (
        flax_model(f"{FLAX_H}; return ids.attend(h)"),
        *("ids/embedding", *FLAX_USUAL[1:]),
    ),
    "two heads and the features": (
        flax_model(f"{FLAX_PLAIN}, nn.Dense(1, False, name='value')(h), h"),
        *("value/kernel head/kernel head/bias", *FLAX_USUAL[1:]),
    ),
    "norm, scale and activation last": (
        flax_model(
            f"{FLAX_H}; y = nn.LayerNorm()(nn.Dense(10, name='head')(h)); "
            "return nn.log_softmax(y * self.param('gain', nn.initializers.ones, (1, 1, 10)))"
        ),
        *FLAX_USUAL,
    ),
    "residual": (flax_model(f"{FLAX_PLAIN}[..., :6] + h + ids(x)"), *FLAX_USUAL),
    "a Dense called embedding": (
        flax_model(f"{FLAX_H}; return nn.Dense(10, name='head')(nn.Dense(6, name='embedding')(h))"),
        *(*FLAX_USUAL[:2], "body/kernel embedding/kernel"),
    ),
    "no layers": (
        flax_model(
            "p = lambda name, *shape: self.param(name, nn.initializers.ones, shape); "
            "h = p('table', 10, 6)[x] + p('where', 3, 6); "
            "return nn.relu(h @ p('v', 6, 6) + p('c', 6)) @ p('w', 6, 4) + p('b', 4)"
        ),
        *("w b", "table where", "v"),
    ),
    "recurrent": (
        flax_model(
            f"{FLAX_H}; h = nn.RNN(nn.SimpleCell(6, name='c'))(h); "
            "return nn.Dense(10, name='head')(h)"
        ),
        *(*FLAX_USUAL[:2], "body/kernel c/i/kernel c/h/kernel"),
    ),
    "branches": (
        flax_model(
            f"{FLAX_H}; w = self.param('w', nn.initializers.ones, (6, 6)); "
            "return jax.lax.cond(x.sum() > 0, lambda: h @ w, lambda: h)"
        ),
        *("w", *FLAX_USUAL[1:]),
    ),
}
PLAIN_MODEL = {"pytorch": pytorch_model(NET, PLAIN), "jax": WRAPPED}


@pytest.fixture
def load(tmp_path):
    def load(framework, code, fields=""):
        path = write_workload(tmp_path, framework, DATA, code, fields=fields)
        return algoperf.load_workload(path, framework)

    return load


def infos(workload):
    if workload.framework == "jax":
        found = jax.tree.leaves(parameters.of_jax(workload))
    else:
        model, _ = workload.init_model_fn(random_utils.PRNGKey(0))
        found = parameters.of_pytorch(workload, model).values()
    return {info.name: info for info in found}


def assert_split(workload, *expected):
    found = infos(workload).values()
    hidden = [i for i in found if i.matrix_shape and not (i.is_output or i.is_embedding)]
    split = [i for i in found if i.is_output], [i for i in found if i.is_embedding], hidden
    assert [{i.name for i in part} for part in split] == [set(names.split()) for names in expected]


@pytest.mark.parametrize("case", PYTORCH)
def test_roles_in_pytorch(load, case):
    layers, forward, *expected = PYTORCH[case]
    assert_split(load("pytorch", pytorch_model(layers, forward)), *expected)


@pytest.mark.parametrize("case", FLAX)
def test_roles_in_flax(load, case):
    code, *expected = FLAX[case]
    assert_split(load("jax", code), *expected)


def test_flax_types_follow_the_class_and_not_the_name(load):
    code = flax_model(
        """
        h = nn.LayerNorm(name="a")(nn.Conv(6, 1, name="b")(nn.Embed(10, 6, name="c")(x)))
        h = nn.MultiHeadAttention(2, name="d")(nn.Dense(6, name="conv_norm")(h))
        return nn.Dense(1, name="value")(h)
        """
    )
    found = infos(load("jax", code))
    expected = {
        "a/scale": "LAYER_NORM_SCALE",
        "b/kernel": "CONV_WEIGHT",
        "c/embedding": "EMBEDDING",
        "conv_norm/kernel": "WEIGHT",
        "d/key/kernel": "ATTENTION_K",
        "d/key/bias": "ATTENTION_BIAS",
        "d/out/kernel": "ATTENTION_OUT",
        "value/kernel": "WEIGHT",
    }
    assert {name: found[name].type.name for name in expected} == expected
    assert found["d/key/kernel"].matrix_shape == found["d/out/kernel"].matrix_shape == (6, 6)


def test_norms_written_by_hand_are_typed_as_norms(load):
    forward = (
        f"{H}; h = F.layer_norm(h, [6], self.a, self.b); "
        "return self.head(h * h.square().mean(-1, True).rsqrt() * self.c)"
    )
    types = load("pytorch", pytorch_model(f"{NET}; {raw(a=6, b=6, c=6)}", forward))
    found = [types.model_params_types[name].name for name in "abc"]
    assert found == ["LAYER_NORM_SCALE", "LAYER_NORM_BIAS", "LAYER_NORM_SCALE"]


def test_a_key_is_output_only_if_it_holds_no_other_layer(load):
    workload = load("jax", WRAPPED)
    assert list(filter(workload.is_output_params, ["in", "in/head", "in/body", "x"])) == ["in/head"]
    tied = load("pytorch", pytorch_model(*PYTORCH["tied, table first"][:2]))
    assert tied.is_output_params("head.weight") and tied.is_output_params("ids.weight")


@pytest.mark.parametrize(
    ("framework", "fields", "expected"),
    [
        ("pytorch", "output_layer: body", ("body.weight body.bias", "ids.weight", "head.weight")),
        (
            "pytorch",
            "output_layer: [head.weight, ids]\nembeddings: body",
            ("head.weight ids.weight", "body.weight", ""),
        ),
        ("pytorch", "embeddings: []", (USUAL[0], "", "ids.weight body.weight")),
        (
            "jax",
            "output_layer: in/head/bias, in.body.kernel",
            ("in/head/bias in/body/kernel", "in/ids/embedding", "in/head/kernel"),
        ),
    ],
)
def test_the_definition_overrides_them(load, framework, fields, expected):
    assert_split(load(framework, PLAIN_MODEL[framework], fields), *expected)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("output_layer: [head, hea]", "output_layer of tiny names 'hea'.*Did you mean 'head'"),
        ("embeddings: idz", "embeddings of tiny names 'idz'.*Did you mean 'ids'"),
        ("output_layer: []", "line 10: output_layer names no layer"),
        ("output_layer: [1.10]", "in quotes"),
    ],
)
def test_a_name_that_matches_nothing_is_refused(load, fields, message):
    with pytest.raises(InputError, match=message):
        infos(load("pytorch", PLAIN_MODEL["pytorch"], fields))


def test_a_model_that_cannot_be_followed_must_name_its_output_layer(load):
    code = pytorch_model(NET, f"x = torch.from_numpy(x.numpy().copy()); {PLAIN}")
    with pytest.raises(InputError, match="Name the output_layer"):
        infos(load("pytorch", code))
    assert_split(load("pytorch", code, "output_layer: head"), *USUAL)


def test_finding_them_leaves_the_model_and_the_generators_alone(load):
    layers = f"{NET}; self.norm = nn.BatchNorm1d(3); self.drop = nn.Dropout(); self.calls = 0"
    forward = (
        "import random; self.calls += 1 + random.random() + np.random.rand(); "
        f"{H}; return self.head(self.drop(self.norm(h)))"
    )
    workload = load("pytorch", pytorch_model(layers, forward))

    def draws_after(action):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        result = action()
        return (random.random(), np.random.rand(), torch.rand(()).item()), result

    draws, (model, _) = draws_after(lambda: workload.init_model_fn(random_utils.PRNGKey(0)))
    assert workload.is_output_params("head.weight") and draws == draws_after(list)[0]
    assert model.calls == 0 and model.norm.num_batches_tracked == 0


def test_a_flax_model_is_traced_and_never_run(load, seen):
    code = flax_model(f"jax.debug.callback(lambda: seen.append('ran')); {FLAX_PLAIN}")
    workload = load("jax", code)
    assert_split(workload, *FLAX_USUAL)
    jax.effects_barrier()
    assert not seen


def test_one_module_for_all_trials_is_refused(load):
    with pytest.raises(InputError, match="the same parameters each time"):
        infos(load("pytorch", PLAIN_MODEL["pytorch"] + "net = model(); model = lambda: net"))


@both_frameworks
def test_check_prints_the_split(tmp_path, capsys, framework):
    path = write_workload(tmp_path, framework, DATA, PLAIN_MODEL[framework])
    settings = CheckSettings(optimizer="muon")
    (problem,) = parts.problems(settings, framework, str(path), tmp_path)
    check._show([Finding(framework, "tiny", *problem)])
    shown = capsys.readouterr().out
    hidden = {"pytorch": "body.weight", "jax": "in/body/kernel"}[framework]
    assert f"\nHidden matrices: {hidden}.\n" in shown and "Passed: 1. Warnings: 0." in shown
