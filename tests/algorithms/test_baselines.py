"""Each bundled version follows its paper's rule, written out here in float64, and so the other."""

import collections
import functools
import inspect
import math

import jax
import numpy as np
import optax
import pytest
import pytorch_optimizer
import scipy.linalg
import torch
from support import FRAMEWORKS, ROOT, both_frameworks, read_json
from toy_workloads import Loop, assert_close, draw, laid_out, on_device, quadratic_path

import algoperf
from algoperf.loader.sources import bundled_names, resolve

STEPS = 10
RATE, B1, B2, DECAY = 0.1, 0.8, 0.9, 0.3
POINT = {"learning_rate": RATE, "one_minus_beta1": 1 - B1, "weight_decay": DECAY}
POINT |= {"warmup_factor": 0.25}
HIDDEN = ("wide", "tall", "conv", "conv_1d")
norm = np.linalg.norm

generator = np.random.default_rng(0)
START, *TARGETS = (draw(generator) for _ in range(STEPS + 1))


def official(step):
    return step / 2 if step < 2 else (1 + math.cos(math.pi * min(1, (step - 2) / 6))) / 2


def cosine(step):
    return max(official(max(step, 0.5)), 1e-6)


def linear(step):
    return constant(step) if step < 2 else np.interp(step, [2, 2 + int(0.9 * 6)], [1, 0.01])


def constant(step):
    return min(1, max(step, 0.5) / 2)


def adam(s, g, t, epsilon=1e-8):
    s["m"], s["v"] = B1 * s["m"] + (1 - B1) * g, B2 * s["v"] + (1 - B2) * g * g
    return s["m"] / (1 - B1**t) / (np.sqrt(s["v"] / (1 - B2**t)) + epsilon)


def heavy_ball(name, s, w, g, t, rate):
    s["m"] = B1 * s["m"] + g + DECAY * w
    return w - rate * s["m"]


def nesterov(name, s, w, g, t, rate):
    heavy_ball(name, s, w, g, t, rate)
    return w - rate * (g + DECAY * w + B1 * s["m"])


def adamw(name, s, w, g, t, rate):
    return w - rate * (adam(s, g, t) + DECAY * w)


def nadamw(name, s, w, g, t, rate):
    adam(s, g, t)
    look_ahead = (B1 * s["m"] + (1 - B1) * g) / (1 - B1**t)
    return w - rate * (look_ahead / (np.sqrt(s["v"] / (1 - B2**t)) + 1e-8) + DECAY * w)


def lion(name, s, w, g, t, rate):
    direction = np.sign(B1 * s["m"] + (1 - B1) * g)
    s["m"] = B2 * s["m"] + (1 - B2) * g
    return w - rate * (direction + DECAY * w)


def lamb(name, s, w, g, t, rate):
    u = adam(s, g, t, 1e-6) + DECAY * w
    return w - rate * norm(w) / norm(u) * u


def adafactor(name, s, w, g, t, rate, relative=False):
    s["v"] = (1 - t**-0.8) * s["v"] + t**-0.8 * g * g
    v = s["v"]
    if name in ("wide", "conv"):  # The others have no two axes of 4.
        v = v.sum(0, keepdims=True) * v.sum(1, keepdims=True) / v.sum((0, 1), keepdims=True)
    u = g / np.sqrt(v)
    u = u / max(1, np.sqrt(np.mean(u * u))) * (np.sqrt(np.mean(w * w)) if relative else 1)
    s["m"] = B1 * s["m"] + (1 - B1) * rate * u
    return w - s["m"] - rate * DECAY * w


def relative_adafactor(*arguments):
    return adafactor(*arguments, relative=True)


def schedule_free(name, s, y, g, t, rate):
    """Returns where the next gradient is taken, and keeps the average in `x`."""
    z, x = s.get("z", y), s.get("x", y)
    s["v"] = B2 * s["v"] + (1 - B2) * g * g
    s["z"] = z - rate * (g / (np.sqrt(s["v"] / (1 - B2**t)) + 1e-8) + DECAY * y)
    s["weights"] += rate**2
    c = rate and rate**2 / s["weights"]
    s["x"] = (1 - c) * x + c * s["z"]
    return (1 - B1) * s["z"] + B1 * s["x"]


def muon(name, s, w, g, t, rate):
    if name not in HIDDEN:
        return adamw(name, s, w, g, t, rate)
    s["m"] = 0.95 * s["m"] + g
    left, values, right = np.linalg.svd((g + 0.95 * s["m"]).reshape(len(w), -1), False)
    values /= norm(values)
    for _ in range(5):  # Newton-Schulz acts on each singular value by itself.
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    u = left * values @ right
    return w - rate * (0.2 * math.sqrt(max(u.shape)) * u.reshape(w.shape) + DECAY * w)


def shampoo(name, s, w, g, t, rate):
    a = adam(s, g, t)
    if w.ndim < 2:
        return w - rate * (a + DECAY * w)
    g = g.reshape(len(w), -1)
    s["L"], s["R"] = B2 * s["L"] + g @ g.T, B2 * s["R"] + g.T @ g
    if t % 3 == 0:
        power = -1 / 4 if max(g.shape) <= 8 else -1 / 2
        s["roots"] = [
            scipy.linalg.fractional_matrix_power(x + 1e-3 * norm(x, 2) * np.eye(len(x)), power)
            if len(x) <= 8
            else np.eye(len(x))
            for x in (s["L"], s["R"])
        ]
    u = a if t < 3 else (s["roots"][0] @ s["m"].reshape(g.shape) @ s["roots"][1]).reshape(w.shape)
    return w - rate * (u * norm(a) / norm(u) + DECAY * w)


def cautious(name, s, w, g, t, rate):
    u = adam(s, g, t)
    mask = u * g > 0
    return w - rate * (u * mask / max(np.mean(mask), 1e-3) + DECAY * w)


def ademamix(name, s, w, g, t, rate):
    fast, share = adam(s, g, t), min(1, t / 8)
    half_lives = [math.log(0.5) / math.log(beta) for beta in (B1, 0.99)]
    b3 = 0.5 ** (1 / np.interp(share, [0, 1], half_lives))
    s["slow"] = b3 * s["slow"] + (1 - b3) * g
    slow = s["slow"] / (np.sqrt(s["v"] / (1 - B2**t)) + 1e-8)
    return w - rate * (fast + 5 * share * slow + DECAY * w)


def soap(name, s, w, g, t, rate):
    """On the flat weights, whose basis is the Kronecker product of the axes' bases."""
    axes = [axis for axis, size in enumerate(w.shape) if size <= 4 and w.ndim > 1]
    if t > 1:
        bases = [s.get(("Q", axis), np.eye(size)) for axis, size in enumerate(w.shape)]
        q = functools.reduce(np.kron, bases, np.eye(1))
        s["m"] = B1 * s["m"] + (1 - B1) * g.ravel()
        s["v"] = B2 * s["v"] + (1 - B2) * (q.T @ g.ravel()) ** 2
        u = q @ (q.T @ s["m"] / (np.sqrt(s["v"]) + 1e-8))
        u *= math.sqrt(1 - B2 ** (t - 1)) / (1 - B1 ** (t - 1))
        w = (w - rate * u.reshape(w.shape)) * (1 - rate * DECAY)
    for axis in axes:
        rows = np.moveaxis(g, axis, 0).reshape(w.shape[axis], -1)
        statistic = s["L", axis] = B2 * s["L", axis] + rows @ rows.T
        if t == 1:
            s["Q", axis] = np.linalg.svd(statistic)[0]
        elif (t - 1) % 3 == 0:
            order = np.argsort(-np.diag(s["Q", axis].T @ statistic @ s["Q", axis]))
            s["v"] = s["v"].reshape(w.shape).take(order, axis).ravel()
            s["Q", axis] = np.linalg.qr(statistic @ s["Q", axis][:, order])[0]
    return w


def expected_path(rule, schedule, rho=0, clip=math.inf):
    weights, states = START, {name: collections.defaultdict(float) for name in START}
    for t, target in enumerate(TARGETS, 1):
        g = {name: weights[name] - target[name] for name in weights}
        size = norm([norm(each) for each in g.values()])
        # At weights + rho g / |g|, this loss's gradient is longer by rho.
        factor = min(size + rho, clip) / size
        weights = {
            name: rule(name, states[name], w, factor * g[name], t, RATE * schedule(t - 1))
            for name, w in weights.items()
        }
        yield {name: states[name].get("x", w) for name, w in weights.items()}


BETA2 = {"beta2": B2}
# On a longer axis the first statistic has a null space, whose basis is left to rounding.
SHORT_AXES = {"max_precondition_dim": 4}
RULES = [
    ("heavy_ball", heavy_ball, linear, {}),
    ("nesterov", nesterov, linear, {}),
    ("adamw", adamw, cosine, BETA2),
    ("template", adamw, official, BETA2 | {"dropout_rate": 0, "label_smoothing": 0}),
    ("nadamw", nadamw, official, BETA2),
    ("nadamw", nadamw, official, BETA2 | {"grad_clip": 19}),
    ("lion", lion, cosine, BETA2),
    ("lamb", lamb, cosine, BETA2),
    ("adafactor", adafactor, cosine, {"min_factored_size": 4}),
    ("adafactor", relative_adafactor, cosine, {"min_factored_size": 4, "relative": True}),
    ("sam", adamw, cosine, BETA2 | {"rho": 5.0}),
    ("schedule_free_adamw", schedule_free, constant, BETA2),
    ("muon", muon, cosine, BETA2),
    ("shampoo", shampoo, cosine, BETA2 | {"root_period": 3, "damping": 1e-3, "max_side": 8}),
    ("cautious_adamw", cautious, cosine, BETA2),
    ("ademamix", ademamix, cosine, BETA2 | {"beta3": 0.99}),
    ("soap", soap, cosine, BETA2 | SHORT_AXES | {"precondition_frequency": 3}),
]


def test_every_bundled_algorithm_has_a_rule_here():
    assert sorted({row[0] for row in RULES}) == bundled_names()


@both_frameworks
@pytest.mark.parametrize(("name", "rule", "schedule", "own"), RULES, ids=[row[0] for row in RULES])
def test_the_update_rule(framework, name, rule, schedule, own):
    expected = expected_path(rule, schedule, own.get("rho", 0), own.get("grad_clip", math.inf))
    actual = quadratic_path(name, framework, START, TARGETS, **POINT | own)
    assert_close(actual, [laid_out(each, framework) for each in expected], 5e-6)


def library_path(make, names, use_closure=False):
    """Of a PyTorch optimizer from elsewhere, at a constant rate."""
    params = torch.nn.ParameterDict(on_device({name: START[name] for name in names}, "pytorch"))
    optimizer = make(list(params.values()))
    for target in TARGETS:

        def closure(target=target):
            for name, param in params.items():
                param.grad = param.detach() - torch.tensor(target[name], dtype=torch.float32)

        closure()
        optimizer.step(closure if use_closure else None)
    return {name: param.numpy(force=True) for name, param in params.items()}


def own_end(algorithm, framework, names, **point):
    point = {"learning_rate": RATE, "schedule": "constant", "warmup_factor": 0} | point
    end = quadratic_path(algorithm, framework, START, TARGETS, **point)[-1]
    return {name: end[name] for name in names}


@both_frameworks
def test_muon_agrees_with_pytorchs_up_to_its_bfloat16(framework):
    def make(params):
        return torch.optim.Muon(params, RATE, DECAY, adjust_lr_fn="match_rms_adamw")

    names = ("wide", "tall")
    expected = laid_out(library_path(make, names), framework)
    assert_close(own_end("muon", framework, names, weight_decay=DECAY), expected, 0.01)


@pytest.mark.skipif(
    "consistent_rms" not in inspect.signature(optax.contrib.muon).parameters,
    reason="this optax scales Muon's update in another way",
)
def test_muons_first_step_is_optaxs():
    """Later ones are not: optax corrects the momentum's bias."""
    params, target = ({"tall": laid_out(each, "jax")["tall"]} for each in (START, TARGETS[0]))
    theirs = optax.contrib.muon(RATE, weight_decay=DECAY, consistent_rms=0.2)
    updates, _ = theirs.update(optax.tree.sub(params, target), theirs.init(params), params)
    point = {"learning_rate": RATE, "weight_decay": DECAY, "warmup_factor": 0}
    (ours,) = quadratic_path("muon", "jax", START, TARGETS[:1], **point)
    assert_close(ours["tall"], params["tall"] + updates["tall"], 2e-6)


def test_relative_adafactor_without_momentum_is_pytorchs():
    names = ("wide", "tall", "bias")
    expected = library_path(lambda params: torch.optim.Adafactor(params, RATE), names)
    point = {"beta1": 0.0, "weight_decay": 0.0, "relative": True, "min_factored_size": 1}
    assert_close(own_end("adafactor", "pytorch", names, **point), expected, 2e-6)


@both_frameworks
def test_sam_agrees_with_pytorch_optimizers(framework):
    def make(params):
        return pytorch_optimizer.SAM(
            params, torch.optim.AdamW, rho=5.0, lr=RATE, weight_decay=DECAY
        )

    expected = laid_out(library_path(make, START, use_closure=True), framework)
    assert_close(own_end("sam", framework, START, rho=5.0, weight_decay=DECAY), expected, 2e-5)


@both_frameworks
@pytest.mark.parametrize("name", ["lamb", "adafactor", "muon", "shampoo", "soap", "cautious_adamw"])
@pytest.mark.slow_cases("jax")
def test_zero_weights_and_gradients_stay_zero(framework, name):
    zeros = jax.tree.map(np.zeros_like, START)
    own = {"shampoo": {"root_period": 2}, "adafactor": {"min_factored_size": 2}}.get(name, {})
    end = quadratic_path(name, framework, zeros, [zeros] * 3, **own)[-1]
    assert_close(end, laid_out(zeros, framework), 0)


@pytest.mark.parametrize("name", [name for name in bundled_names() if name != "template"])
@pytest.mark.slow_cases("shampoo", "soap")
def test_both_versions_have_the_same_defaults_and_take_the_same_search_space(name):
    targets = TARGETS * 3  # Past Shampoo's first roots.
    own = SHORT_AXES if name == "soap" else {}
    ends = [quadratic_path(name, each, START, targets, 100, **own)[-1] for each in FRAMEWORKS]
    assert_close(ends[1], laid_out(ends[0], "jax"), 1e-5)
    assert np.abs(ends[0]["wide"] - START["wide"]).max() > 1e-3
    ours, theirs = (resolve(name, each).load().wrapped for each in ("pytorch", "jax"))
    space = read_json(ROOT / "submissions" / name / "tuning_search_space.json")
    point = space[0] if isinstance(space, list) else dict.fromkeys(space, 0.5)
    for each in ({}, point):
        steps = (wrapped.configure(each)[0]._replace(closure="auto") for wrapped in (ours, theirs))
        assert len(set(steps)) == 1


@pytest.mark.parametrize("name", bundled_names())
@pytest.mark.slow_cases("shampoo", "soap")
def test_both_versions_train_mnist_alike_from_the_same_weights(name):
    generator = np.random.default_rng(0)
    images, labels = generator.normal(size=(6, 16, 784)), generator.integers(10, size=(6, 16))
    point = {"learning_rate": 0.01, "one_minus_beta1": 0.1, "weight_decay": 0.1}
    point |= {"warmup_factor": 0.2, "label_smoothing": 0.1, "dropout_rate": 0.0}
    point |= {"template": BETA2, "shampoo": {"root_period": 2, "damping": 1e-3}}.get(name, {})
    if name == "soap":  # Of the axes 784, 8 and 10, only the hidden one has full rank.
        point |= {"max_precondition_dim": 8, "precondition_frequency": 2, "eps": 1e-4}
    ends = []
    for framework in ("pytorch", "jax"):
        workload = algoperf.load_workload("mnist", framework, "smoke")
        if framework == "pytorch":
            params, _ = workload.init_model_fn(np.zeros(2))
            start = in_jax_layout({k: v.numpy().copy() for k, v in params.state_dict().items()})
        else:
            params = on_device(start, "jax")
        loop = Loop(name, framework, workload, (params, None), **point)
        for x, y in zip(images, labels, strict=True):
            y = y if framework == "jax" else torch.tensor(y)
            loop.step({"inputs": on_device(x, framework), "targets": y})
        ends.append(loop.evaluated())
    assert_close(ends[1], in_jax_layout(ends[0]), 1e-5)
    assert np.abs(ends[1]["Dense_0"]["kernel"] - start["Dense_0"]["kernel"]).max() > 1e-4


def in_jax_layout(weights):
    return {
        f"Dense_{n}": {
            "kernel": weights[f"net.layer{n + 1}.weight"].T,
            "bias": weights[f"net.layer{n + 1}.bias"],
        }
        for n in range(2)
    }
