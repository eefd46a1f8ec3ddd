"""A user's dropout and BatchNorm are on in training and off in evals, or we say that not."""

import jax
import numpy as np
import pytest
from own_files import flax_model, pytorch_model, write_workload

import algoperf
from algoperf import InputError, random_utils
from algoperf.spec import ForwardPassMode

DATA = """
dataset = lambda split: [(np.full(4, row / 9), np.zeros(4)) for row in range(20)]
loss = lambda outputs, targets: (outputs - targets) ** 2
"""
LAYERS = "return nn.Dropout(0.5)(nn.BatchNorm({off}, momentum=0.5)(x) + 3, {off})"
INPUTS = {"inputs": np.arange(1, 129, dtype=np.float32).reshape(32, 4)}
KEY = np.zeros(2, np.uint32)


@pytest.fixture
def start(tmp_path):
    def start(framework, code):
        workload = algoperf.load_workload(
            write_workload(tmp_path, framework, DATA, code), framework
        )
        return workload, *workload.init_model_fn(KEY)

    return start


@pytest.mark.parametrize(
    ("arguments", "field", "off"),
    [
        ("training=False", "", "not training"),
        ("training=True", "", "not training"),
        ("*, is_training", "", "not is_training"),
        ("deterministic=True", "", "deterministic"),
        ("use_running_average=False", "", "use_running_average"),
        ("", "training: bool = False", "not self.training"),
        ("", "deterministic: bool | None = None", "self.deterministic"),
    ],
)
def test_a_flax_flag_switches_under_its_usual_names(start, arguments, field, off):
    code = flax_model(LAYERS.format(off=off), arguments, field=field)
    workload, params, state = start("jax", code)
    trained, new = workload.model_fn(params, INPUTS, state, ForwardPassMode.TRAIN, KEY, True)
    assert 0.3 < np.mean(trained == 0) < 0.7
    means = new["batch_stats"]["BatchNorm_0"]["mean"]
    np.testing.assert_allclose(means, INPUTS["inputs"].mean(0) / 2)
    evaluated, _ = workload.model_fn(params, INPUTS, state, ForwardPassMode.EVAL, KEY, False)
    np.testing.assert_allclose(evaluated, INPUTS["inputs"] + 3, rtol=1e-4)


def test_a_submissions_rate_reaches_flax_dropout(start):
    workload, params, state = start("jax", flax_model(LAYERS.format(off="not train"), "train"))

    def dropped(rate, mode=ForwardPassMode.TRAIN):
        return (workload.model_fn(params, INPUTS, state, mode, KEY, True, rate)[0] == 0).mean()

    assert dropped(0.0) == 0 == dropped(0.9, ForwardPassMode.EVAL)
    assert jax.jit(dropped)(0.9) > 0.8


DENSE = "x = nn.Dense(4)(x); return "
BY_HAND = "x * jax.random.bernoulli(self.make_rng('dropout'), 0.5, x.shape) if noisy else x"


@pytest.mark.parametrize(
    ("framework", "code", "message"),
    [
        (
            "jax",
            flax_model(LAYERS.format(off="not learn"), "learn=False"),
            "nothing switches Dropout_0, BatchNorm_0",
        ),
        (
            "jax",
            flax_model("return nn.MultiHeadAttention(1, dropout_rate=0.1, deterministic=True)(x)"),
            "nothing switches MultiHeadAttention_0",
        ),
        ("jax", flax_model(DENSE + BY_HAND, "noisy=False"), "`noisy` switches"),
        ("jax", flax_model(DENSE + "x", "phase"), "cannot be called.*phase"),
        ("jax", flax_model(DENSE + "nn.Dropout(0.5)(x, train)", "train"), "on in evals"),
        ("jax", flax_model(DENSE + "nn.BatchNorm(train)(x)", "train"), "would train in evals"),
        (
            "pytorch",
            pytorch_model("self.layer = nn.Linear(4, 4)", "return F.dropout(self.layer(x))"),
            "on in evals, in the model itself",
        ),
    ],
    ids=range(7),
)
def test_what_cannot_be_switched_is_refused(start, framework, code, message):
    with pytest.raises(InputError, match=message):
        start(framework, code)


def test_a_layer_that_the_model_freezes_is_named(start, caplog):
    start("jax", flax_model("return nn.BatchNorm(True, name='stem')(x)", "train"))
    assert "keeps stem in eval mode while it trains" in caplog.text


def test_a_part_that_arrives_in_eval_mode_trains(start):
    layers = "self.part = nn.Sequential(nn.Linear(4, 4), nn.Dropout()).eval()"
    workload, model, _ = start("pytorch", pytorch_model(layers, "return self.part(x)"))
    batch = {"inputs": workload.arrays.ones(32, 4)}
    rng = random_utils.PRNGKey(0)
    outputs, _ = workload.model_fn(model, batch, None, ForwardPassMode.TRAIN, rng, True)
    assert (outputs == 0).any()


@pytest.mark.parametrize("size", [8, 10])
def test_padding_never_enters_the_statistics_of_an_eval(own, tmp_path, size):
    code = "model = lambda: nn.BatchNorm1d(4, track_running_stats=False)"
    path = write_workload(tmp_path, "pytorch", DATA, code, fields=f"eval_batch_size: {size}")
    flags = own() | {"workload": path, "max_global_steps": 1}
    if 20 % size:
        with pytest.raises(InputError, match="together with its padding"):
            algoperf.run(**flags)
    else:
        assert not algoperf.run(**flags)[0].error
