"""The schedule reaches an optimizer wherever it keeps its rate, or the run says that it cannot."""

import functools
import math

import numpy as np
import pytest
from support import FRAMEWORKS, curve, read_json, smoke_flags

import algoperf
from algoperf import InputError
from algoperf.algorithms.delivery import Delivery
from algoperf.algorithms.recipe import Recipe
from algoperf.loader import sources

SHORT = {"config": ["step_hint=40", "eval_period_steps=20"], "eval_splits": "validation"}
UNSCHEDULED = "schedule=constant,warmup_factor=0"
DESCENT = """
    import torch

    class Descent(torch.optim.Optimizer):
        def __init__(self, params, lr=0.1):
            super().__init__(params, {defaults})
            {init}

        @torch.no_grad()
        def step(self):
            for group in self.param_groups:
                for param in group["params"]:
                    state = self.state[param]
                    param.sub_(param.grad, alpha={rate})
            {after}

    submission = pytorch_submission(Descent)
"""
WRAPPER = """
    import torch

    class Wrapper:
        def __init__(self, params, lr=0.1):
            self.inner = torch.optim.SGD(params, lr)
            {init}

        def state_dict(self):
            return self.inner.state_dict()

        def load_state_dict(self, state):
            self.inner.load_state_dict(state)

        def step(self):
            self.inner.step()

    submission = pytorch_submission(Wrapper)
"""
IN_JAX = "import jax, optax\nsubmission = jax_submission(lambda lr=0.1: {})".format


def descent(defaults="{'lr': lr}", init="", rate="group['lr']", after=""):
    return DESCENT.format(defaults=defaults, init=init, rate=rate, after=after)


# Each is plain gradient descent.
HIDDEN_RATES = {
    "another key": descent("{'learning_rate': lr}", rate="group['learning_rate']"),
    "an odd key": descent("{'eta': lr / 2}", rate="2 * group['eta']"),
    "an attribute": descent(init="self.alpha = lr", rate="self.alpha"),
    "the defaults": descent(rate="self.defaults['lr']"),
    "the state": descent(rate="state.setdefault('mine', group['lr'])"),
    "the state, from an attribute": descent("{}", "self.a = lr", "state.setdefault('b', self.a)"),
    "a tensor": descent("{}", "self.a = torch.tensor(lr, dtype=torch.float64)", "self.a.item()"),
    "the parameters": descent("{}", "for each in params: each.eta = lr", "param.eta"),
    "shared groups": WRAPPER.format(init="self.param_groups = self.inner.param_groups"),
    "copied groups": WRAPPER.format(init="self.param_groups = [{**self.inner.param_groups[0]}]"),
    "no groups": WRAPPER.format(init=""),
    "jax: injected": IN_JAX("optax.inject_hyperparams(optax.sgd)(lr)"),
    "jax: wrapped": IN_JAX("optax.apply_if_finite(optax.inject_hyperparams(optax.sgd)(lr), 9)"),
}
OWN_RATES = {
    "torch.optim.Rprop": None,
    "optax.rprop": None,
    "optax.lbfgs": None,
    "pytorch_optimizer.ASGD": None,
    "read once": descent(init="self.get = lambda: lr", rate="self.get()"),
    "decays by itself": descent(after="group['lr'] *= 0.9"),
    "jax: own schedule": IN_JAX("optax.sgd(optax.warmup_cosine_decay_schedule(0, lr, 2, 40))"),
}


def framework_of(name):
    return "jax" if name.startswith(("jax", "optax")) else "pytorch"


def train_with(flags, optimizer, **others):
    chosen = SHORT | {"optimizer": str(optimizer), "overwrite": "resume_last_run" not in others}
    (result,) = algoperf.run(**flags | chosen | others)
    assert result.error is None
    return result, [row["validation/loss"] for row in curve(result.folder)]


@pytest.fixture
def train(flags):
    return functools.partial(train_with, flags)


@pytest.fixture(scope="module")
def library_losses(tmp_path_factory):
    """The losses of a framework's own SGD, which is trained once."""

    @functools.cache
    def losses(framework):
        flags = smoke_flags(tmp_path_factory.mktemp(framework))
        library = {"pytorch": "torch.optim.SGD", "jax": "optax.sgd"}[framework]
        return train_with(flags, library, framework=framework, hparams="lr=0.1")[1]

    return losses


@pytest.mark.parametrize("name", HIDDEN_RATES)
def test_it_trains_as_the_librarys_descent_does(train, mine, library_losses, name):
    framework = framework_of(name)
    result, losses = train(mine(HIDDEN_RATES[name]), framework=framework, hparams="lr=0.1")
    assert result.provenance["schedule"] == "delivered"
    assert losses == pytest.approx(library_losses(framework), rel=1e-6)


def test_the_schedule_matters_to_that_comparison(train, library_losses):
    _, without = train("torch.optim.SGD", hparams=f"lr=0.1,{UNSCHEDULED}")
    assert library_losses("pytorch")[-1] != pytest.approx(without[-1], rel=0.01)


@pytest.mark.slow_cases("jax", "state")
@pytest.mark.parametrize("name", ["shared groups", "copied groups", "the state", "jax: injected"])
def test_it_still_arrives_after_a_resume(train, mine, name):
    train = functools.partial(train, mine(HIDDEN_RATES[name]), framework=framework_of(name))
    _, whole = train()
    train(max_global_steps=20)
    assert train(resume_last_run=True)[1] == whole


@pytest.mark.parametrize("name", OWN_RATES)
def test_an_optimizer_that_takes_none_runs_from_its_full_rate(train, mine, caplog, name):
    optimizer = mine(OWN_RATES[name]) if OWN_RATES[name] else name
    train = functools.partial(train, optimizer, framework=framework_of(name))
    result, losses = train()
    assert "runs from its full rate, with no warm-up or decay" in caplog.text
    recorded = read_json(result.folder / "meta_data_0.json")["schedule"]
    assert recorded == result.provenance["schedule"] and recorded.startswith("unscheduled: ")
    assert losses[-1] != losses[0] and losses == train(hparams=UNSCHEDULED)[1]
    with pytest.raises(InputError, match="warmup_factor would have no effect"):
        train(hparams="warmup_factor=0.1")
    assert result.folder.exists()  # In spite of --overwrite.


def test_rprop_depends_on_its_rate(train):
    slow, quick = (train("torch.optim.Rprop", hparams=f"lr={x}")[1][0] for x in (1e-5, 1e-2))
    assert quick < slow


def test_in_a_list_only_those_that_take_a_schedule_get_one(train, mine, seen):
    path = mine("""
        import torch
        def make(params, lr=0.01):
            seen[:] = [torch.optim.Rprop(params[:2], lr), torch.optim.SGD(params[2:], lr)]
            return seen
        submission = pytorch_submission(make)
    """)
    assert train(path)[0].provenance["schedule"] == "delivered to 2 of 4 parameters"
    first, second = (each.param_groups[0]["lr"] for each in seen)
    assert first == 0.01 and second < 1e-4


@pytest.mark.parametrize(
    ("code", "hparams", "message"),
    [
        (descent(rate="0.1"), "lr=0.5", "lr=0.5 would have no effect"),
        (IN_JAX("optax.sgd(0.1)"), "lr=0.5", "lr=0.5 would have no effect"),
        (descent(), "schedule=constant,end_factor=0.1", "end_factor would have no effect"),
        (
            descent(init="self.n = 0", after="self.n += 1; group['lr'] /= 1 + (self.n == 30)"),
            "lr=0.1",
            "changed its own rate in step 30",
        ),
    ],
)
def test_what_would_have_no_effect_is_refused(train, mine, code, hparams, message):
    with pytest.raises(InputError, match=message):
        train(mine(code), framework="jax" if "jax" in code else "pytorch", hparams=hparams)


@pytest.mark.parametrize("name", ["pytorch_optimizer.Gravity", "optax.contrib.prodigy"])
def test_an_optimizer_may_divide_by_its_rate(train, name):
    """Self-tuning goes on past the schedule's end."""
    result, losses = train(name, framework=framework_of(name), tuning_ruleset="self")
    assert result.global_step > 40 and result.outcome == "budget_spent"
    assert all(map(math.isfinite, losses))


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_only_the_baseline_starts_from_0(flags, framework):
    def is_still(name):
        chosen = {"framework": framework, "optimizer": name, "max_global_steps": 1}
        chosen |= {"config": "step_hint=100", "overwrite": True}
        runs = (algoperf.run(**flags | chosen, hparams=f"lr={x}")[0] for x in (1e-3, 1e-2))
        return len({curve(result.folder)[0]["train/loss"] for result in runs}) == 1

    assert is_still("nadamw") and not is_still("adamw")


def test_the_two_schedules_differ_at_their_ends_alone():
    ours, official = (
        np.array([Recipe("cosine").rate_share(n, 100, reaches_zero=x) for n in range(150)])
        for x in (False, True)
    )
    assert ours.min() > 0 == official[0] == official[-1] and ours[0] == ours[1] / 2
    assert (ours[1:100] == official[1:100]).all()


@pytest.mark.parametrize(("size", "steps"), [(4, 160), (16, 40), (64, 10)])
def test_the_schedule_follows_the_examples(train, mine, seen, size, steps):
    code = descent(after="seen.append(group['lr'] / 0.1)")
    path = mine(code.replace("(Descent)", f"(Descent, batch_sizes={{'mnist': {size}}})"))
    assert train(path, scale="mini", config=["step_hint=40", "validation_target_value=1"])
    assert seen[-steps:] == pytest.approx(
        [Recipe("cosine").rate_share(n, steps) for n in range(steps)]
    )


def test_in_jax_it_follows_them_too(train, mine):
    def losses(size, *config):
        code = (
            f"import optax\nsubmission = jax_submission(optax.sgd, batch_sizes={{'mnist': {size}}})"
        )
        config = ["validation_target_value=1", *config]
        return train(mine(code), framework="jax", scale="mini", hparams="lr=0.1", config=config)[1]

    assert losses(32, "step_hint=40")[-1] == losses(16, "step_hint=20", "batch_size=64")[-1]


@pytest.mark.parametrize("where", ["mine.py", "a package"])
def test_the_probe_does_not_disturb_the_trial(train, mine, seen, tmp_path, monkeypatch, where):
    counting = descent(
        after="Descent.calls += 1; LOG['a'].append(0); SUM.add_(1); "
        "seen.append((Descent.calls, len(LOG['a']), SUM.item(), Descent.warm)); Descent.warm = True"
    )
    counting += "    Descent.calls, Descent.warm = 0, False\n"
    path = mine(counting + "    LOG, SUM = {'a': []}, torch.zeros(())")
    if where == "a package":
        (tmp_path / "library").mkdir()
        path.rename(tmp_path / "library/counting_descent.py")
        monkeypatch.syspath_prepend(tmp_path / "library")
        path = mine("from counting_descent import submission")
    train(path)
    assert len(seen) > 40 and seen[-40:] == [(n, n, n, n > 1) for n in range(1, 41)]


@pytest.mark.slow_cases("jax")
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_bundled_algorithms_need_no_probe(framework):
    assert sorted(sources.SHIPPED) == sources.bundled_names()
    workload = algoperf.load_workload("mnist", framework, "smoke")
    for name in sorted(set(sources.SHIPPED) - {"template"}):
        assert sources.resolve(name, framework).load().wrapped.probe(workload, {}) == Delivery()


@pytest.mark.parametrize(
    "name",
    [
        *(f"torch.optim.{x}" for x in ("Adadelta", "Adafactor", "Adagrad", "ASGD", "LBFGS")),
        *(f"torch.optim.{x}" for x in ("Adam", "Adamax", "NAdam", "RAdam", "RMSprop")),
        *(f"pytorch_optimizer.{x}" for x in ("AdaBound", "AdaShift", "MADGRAD", "Prodigy", "SOAP")),
        "schedulefree.RAdamScheduleFree",
        *(f"optax.{x}" for x in ("adadelta", "lars", "contrib.momo")),
    ],
)
def test_ordinary_optimizers_are_scheduled_in_the_usual_way(name):
    workload = algoperf.load_workload("mnist", framework_of(name), "smoke")
    delivery = sources.resolve(name, framework_of(name)).load().wrapped.probe(workload, {})
    assert delivery._replace(decisions=()) == Delivery()


def test_no_rates_are_made_up_for_an_optimizer_that_ignores_them(flags):
    flags |= {"optimizer": "pytorch_optimizer.AdaFactor", "max_global_steps": 1}
    first, second = algoperf.run(**flags, num_tuning_trials=2)
    assert first.hyperparameters == second.hyperparameters and second.error is None


def test_a_sweep_may_have_points_that_need_no_decay(flags, space):
    points = [{"schedule": each, "end_factor": 0.1} for each in ("constant", "cosine")]
    results = algoperf.run(**flags | space(points), optimizer="adamw", max_global_steps=1)
    with pytest.raises(InputError, match="end_factor would have no effect"):
        algoperf.run(**flags | space(points[:1]), optimizer="adamw", overwrite=True)
    assert all(result.error is None and result.folder.exists() for result in results)


def test_a_transform_that_knows_the_length_keeps_its_schedule_if_the_probe_fails(
    mine, flags, monkeypatch
):
    monkeypatch.setattr("algoperf.algorithms.jax_probe.Probe.delivery", lambda _: 1 / 0)
    path = mine("""
        import optax

        def decaying(total_steps, learning_rate=0.1):
            return optax.sgd(lambda step: learning_rate * (1 - step / total_steps))
    """)
    flags |= {"framework": "jax", "optimizer": f"{path}:decaying", "max_global_steps": 1}
    (result,) = algoperf.run(**flags)
    assert result.provenance["schedule"] == "unscheduled: it has a schedule of its own"
