"""A user's model that is written with Flax NNX."""

import runpy
import subprocess
import sys

import jax
import numpy as np
import pytest
from own_classifier import (
    DICTS,
    PLAIN,
    assert_resumes_exactly,
    trained,
)

import algoperf
from algoperf import InputError
from algoperf.spec import ForwardPassMode, ParameterType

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
