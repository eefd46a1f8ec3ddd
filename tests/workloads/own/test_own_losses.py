"""A user's loss and metrics give the true mean, or are refused before any training."""

import numpy as np
import pytest
from own_files import flax_model, pytorch_model, write_workload
from support import both_frameworks, eval_rows
from toy_workloads import on_device

import algoperf
from algoperf import InputError

# It returns its inputs, so the tests choose the outputs.
IDENTITY = {
    "pytorch": pytorch_model("self.w = nn.Parameter(torch.ones(()))", "return x * self.w"),
    "jax": flax_model("return x * self.param('w', nn.initializers.ones, ())"),
}
HELPERS = {
    "pytorch": "ce = lambda o, t: F.cross_entropy(o.movedim(-1, 1), t, reduction='none')",
    "jax": "ce = lambda o, t: optax.softmax_cross_entropy(o, jax.nn.one_hot(t, o.shape[-1]))",
}
CLASSES = "SOFTMAX_CROSS_ENTROPY"

# The last batch of 8 is padded, and with 8 tokens an axis equals the batch size.
generator = np.random.default_rng(0)
LOGITS = generator.normal(size=(43, 8, 5)).astype(np.float32)
LABELS = generator.integers(1, 5, size=(43, 8))
KEPT = np.arange(8) < generator.integers(3, 8, size=(43, 1))
IGNORED, PADDED = np.where(KEPT, LABELS, -100), np.where(KEPT, LABELS, 0)
COSTS = np.log(np.exp(LOGITS).sum(-1)) - np.take_along_axis(LOGITS, LABELS[..., None], -1)[..., 0]
X, Y = LOGITS[..., 0], LOGITS[..., 1]
ERRORS = (X - Y) ** 2
RIGHT = LOGITS.argmax(-1) == LABELS


@pytest.fixture
def write(tmp_path):
    def write(framework, inputs, targets, loss, code="", fields=""):
        np.savez(tmp_path / "data.npz", inputs, targets)
        data = f"""
            arrays = list(np.load({str(tmp_path / "data.npz")!r}).values())
            dataset = lambda split: None if split == "test" else list(zip(*arrays))
            loss = lambda o, t: {loss}
        """
        parts = IDENTITY[framework], HELPERS[framework], data, code
        kind = CLASSES if "ce(" in loss else "MEAN_SQUARED_ERROR"
        return write_workload(tmp_path, framework, *parts, fields=fields, loss_type=kind)

    return write


@pytest.fixture
def run(write, own, seen):
    def run(framework, *arguments, **options):
        flags = own(update="seen.append('step')", batch_size=8) | {"framework": framework}
        flags |= {"workload": write(framework, *arguments, **options), "scale": "full"}
        (result,) = algoperf.run(**flags, max_global_steps=1, eval_splits="validation")
        assert not result.error
        return eval_rows(result.folder)[-1]

    return run


# The outputs, the targets and the loss; then the true value and weight of each token.
TRUE = {
    "flattened": (X, Y, "((o - t) ** 2).reshape(-1)", ERRORS, 1),
    "ignored": (LOGITS, IGNORED, "ce(o, t)", COSTS, KEPT),
    "ignored, flat": (LOGITS, IGNORED, "ce(o.reshape(-1, 5), t.reshape(-1))", COSTS, KEPT),
    "weights": (LOGITS, PADDED, "(ce(o, t), t != 0)", COSTS, KEPT),
    "weights, flat": (LOGITS, PADDED, "(ce(o, t).reshape(-1), t != 0)", COSTS, KEPT),
    "a weight an example": (X, Y, "((o - t) ** 2, abs(t[:, 0]))", ERRORS, abs(Y[:, :1])),
    "hinge": (3 * X, np.sign(Y), "(1 - o * t).clip(0)", (1 - 3 * X * np.sign(Y)).clip(0), 1),
    "one-sided": (X, Y + 2, "(o - t).clip(0)", (X - Y - 2).clip(0), 1),
    "own mean": (
        *(LOGITS, IGNORED, "ce(o, t).sum(1) / (t >= 0).sum(1)"),
        *((COSTS * KEPT).sum(1) / KEPT.sum(1), 1),
    ),
    "own mean, two classes": (
        *(0 * LOGITS[..., :2], np.where(KEPT, LABELS % 2, -100)),
        *("ce(o, t).sum(1) / (t >= 0).sum(1)", np.full(43, np.log(2)), 1),
    ),
    "own sum": (LOGITS, IGNORED, "ce(o, t).sum(1)", (COSTS * KEPT).sum(1), 1),
}


@both_frameworks
@pytest.mark.parametrize("case", TRUE)
def test_the_mean_is_true_in_evals_and_in_training(run, tmp_path, framework, case):
    inputs, targets, loss, values, weights = TRUE[case]
    weights = np.broadcast_to(weights, values.shape)
    row = run(framework, inputs, targets, loss)
    assert row["validation/loss"] == pytest.approx(np.average(values, weights=weights), rel=1e-5)

    workload = algoperf.load_workload(tmp_path / "tiny.yaml", framework)
    found = workload.loss_fn(as_array(targets[:8], framework), as_array(inputs[:8], framework))
    mean = float(found["summed"] / found["n_valid_examples"])
    assert mean == pytest.approx(np.average(values[:8], weights=weights[:8]), rel=1e-5)
    assert found["per_example"].shape == (8,)


def as_array(array, framework):
    floats = on_device(array, framework)
    if array.dtype.kind == "f":
        return floats
    return floats.long() if framework == "pytorch" else floats.astype(int)


RARE = (np.arange(43) == 20).astype(np.float32)
REFUSED = {
    "mean": (X, Y, "((o - t) ** 2).mean()", 'reduction="none"'),
    "B x B": (X[:, :1], Y[:, 0], "(o - t) ** 2", "B x B"),
    "B x B, flat": (X[:, :1], Y[:, 0], "((o - t) ** 2).reshape(-1)", "B x B"),
    "B x B, averaged, alike": (0 * X[:, :1], RARE, "((o - t) ** 2).mean(1)", "B x B"),
    "B is another axis": (X, Y[:, 0], "(o - t) ** 2", "any number of examples"),
    "time first": (X, Y, "((o - t) ** 2).T", "on the first axis"),
    "divided by the batch": (X, Y, "(o - t) ** 2 / (t > 0).sum()", "no sum over the batch"),
    "multiplied by a mask": (LOGITS, PADDED, "ce(o, t) * (t != 0)", "would dilute"),
    "masked regression": (X, Y * KEPT, "xp.where(t != 0, (o - t) ** 2, 0)", "would dilute"),
    "ignored and shifted": (LOGITS, IGNORED, "ce(o[:, :-1], t[:, 1:])", "would dilute"),
    "ignored examples": (LOGITS[:, 5], IGNORED[:, 5], "ce(o, t)", "would dilute"),
    "ignored and averaged": (LOGITS, IGNORED, "ce(o, t).mean(1)", "all of its 8 tokens"),
    "weights that do not fit": (X, Y, "((o - t) ** 2, t[:, :3])", "weights of shape"),
    "negative weights": (X, Y, "((o - t) ** 2, -abs(t))", "negative weight"),
}


@both_frameworks
@pytest.mark.parametrize("case", REFUSED)
def test_a_wrong_loss_is_refused_before_training(run, seen, framework, case):
    *arguments, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        run(framework, *arguments)
    assert not seen


def test_a_rare_mask_is_refused_before_a_number_is_logged(run, tmp_path):
    targets = Y.copy()
    targets[1, 3] = 0
    with pytest.raises(InputError, match="1 of 64 values"):
        run("pytorch", X, targets, "(o - t) ** 2 * (t != 0)")
    assert not any("loss" in path.read_text() for path in tmp_path.rglob("eval_measurements.csv"))


def test_a_batch_in_which_nothing_counts_has_no_gradient(write):
    workload = algoperf.load_workload(write("pytorch", LOGITS, IGNORED, "ce(o, t)"), "pytorch")
    logits = as_array(LOGITS[:2], "pytorch").requires_grad_()
    found = workload.loss_fn(as_array(np.full((2, 8), -100), "pytorch"), logits)
    (mean := found["summed"] / found["n_valid_examples"]).backward()
    assert mean == 0 and (logits.grad == 0).all()


@both_frameworks
def test_a_loss_that_compares_examples_never_sees_the_padding(run, framework):
    row = run(framework, X, Y, "(o - o.mean(0)) ** 2", fields="in_batch_loss: true")
    centred = [batch - batch.mean(0) for batch in np.split(X, range(8, 43, 8))]
    assert row["validation/loss"] == pytest.approx(np.mean(np.concatenate(centred) ** 2), rel=1e-5)


def test_a_model_for_single_examples_still_runs(write):
    code = pytorch_model("self.w = nn.Linear(8, 8)", "return self.w(x.view(8))[None]")
    path = write("pytorch", X, Y, "(o - t) ** 2", code, "scales.full.batch_size: 1")
    assert algoperf.load_workload(path, "pytorch").is_output_params("w.weight")


def metric(value, arguments=""):
    return f"metrics = lambda o, t{arguments}: {{'value': {value}}}"


def returning(outputs):
    return pytorch_model("self.w = nn.Parameter(torch.ones(()))", f"x = x * self.w\n{outputs}")


ACCURACY = "(o.argmax(-1) == t)"
TOKENS, COLUMN = (LOGITS, IGNORED, "ce(o, t)"), (X[:, :1], Y[:, 0], "(o[:, 0] - t) ** 2")
SHIFTED = LOGITS, IGNORED, "(ce(o[:, :-1], t[:, 1:]), t[:, 1:] >= 0)"
SHIFTED_ACCURACY = "(o[:, :-1].argmax(-1) == t[:, 1:])"
TRUE_METRICS = {
    "masked": (*TOKENS, metric(f"{ACCURACY}[t >= 0].mean()"), RIGHT[KEPT].mean()),
    "weights": (
        *TOKENS,
        metric(f"np.average({ACCURACY}, weights=weights)", ", weights"),
        RIGHT[KEPT].mean(),
    ),
    "shifted": (
        *SHIFTED,
        metric(f"{SHIFTED_ACCURACY}[t[:, 1:] >= 0].mean()"),
        (LOGITS[:, :-1].argmax(-1) == LABELS[:, 1:])[KEPT[:, 1:]].mean(),
    ),
    "flat outputs": (
        *(LOGITS, LABELS, "ce(o, t.reshape(-1))"),
        returning("return x.reshape(-1, 5)") + metric("(o.argmax(-1) == t.ravel()).mean()"),
        RIGHT.mean(),
    ),
    "pairs of examples": (
        *COLUMN,
        metric("((o < o[:, 0]) == (t[:, None] < t)).mean()"),
        ((X[:, :1] < X[:, 0]) == (Y[:, :1] < Y[:, 0])).mean(),
    ),
}


@pytest.mark.parametrize("case", TRUE_METRICS)
def test_a_metric_is_true(run, case):
    *arguments, expected = TRUE_METRICS[case]
    assert run("pytorch", *arguments)["validation/value"] == pytest.approx(expected)


REFUSED_METRICS = {
    "N x N": (*COLUMN, metric("np.mean((o - t) ** 2)"), "every output with every target"),
    "N x N, later": (*COLUMN, metric("((o > 0) == (t > 0)).mean()"), "every output with every"),
    "no mean": (*COLUMN, metric("o[:, 0] - t"), "one number for 'value'"),
    "no dict": (*COLUMN, "metrics = lambda o, t: 1.0", "a dict of numbers"),
    "diluted": (*TOKENS, metric(f"{ACCURACY}.mean()"), "'value' counts tokens"),
    "diluted, shifted": (*SHIFTED, metric(f"{SHIFTED_ACCURACY}.mean()"), "'value' counts tokens"),
    "padding counted": (
        *(LOGITS, PADDED, "(ce(o, t), t != 0)"),
        *(metric(f"{ACCURACY}.mean()"), "'value' counts tokens"),
    ),
    "examples counted": (
        *(LOGITS[:, 5], IGNORED[:, 5], "(ce(o, t), t >= 0)"),
        *(metric(f"{ACCURACY}.mean()"), "'value' counts tokens"),
    ),
    "time first": (
        *(X, Y, "(o.T - t) ** 2", returning("return x.T") + metric("o.mean()")),
        "examples on their first axis",
    ),
}


@pytest.mark.parametrize(
    ("framework", "case"),
    [*(("pytorch", case) for case in REFUSED_METRICS), ("jax", "N x N"), ("jax", "diluted")],
)
def test_a_wrong_metric_is_refused_before_training(run, seen, framework, case):
    *arguments, message = REFUSED_METRICS[case]
    with pytest.raises(InputError, match=message):
        run(framework, *arguments)
    assert not seen
