"""`algoperf cost`. The steps are real, and where time matters, the clock is injected."""

import builtins
import dataclasses
import types

import jax
import numpy as np
import pytest
from support import write_submission

import algoperf
from algoperf import InputError, starters, workloads
from algoperf.algorithms.recipe import Recipe
from algoperf.algorithms.wrapped import training_loss
from algoperf.cli.main import main
from algoperf.costing import batches, memory, periods, timing, wording
from algoperf.costing.procedure import joined
from algoperf.costing.subjects import Model
from algoperf.definitions import load_definition
from algoperf.harness.settings import RunSettings

OPTIMIZERS = """
import torch

class Refreshing(torch.optim.SGD):
    def __init__(self, params, lr=1e-9, hidden=10, update_freq=1):
        super().__init__(params, lr)
        self.period, self.count = max(hidden, update_freq), 0

    def step(self):
        self.count += 1
        clock.now += 1000 if self.count == 1 else 1 + 100 * (self.count % self.period == 0)
        return super().step()

class Curved(torch.optim.SGD):
    def step(self):
        clock.now += 1 + 2 * clock.last_pass
        return super().step()

def Exploding(params, lr=1e30):
    return torch.optim.SGD(params, lr, weight_decay=1e30)

class Greedy(torch.optim.SGD):
    def step(self):
        for param in self.param_groups[0]["params"]:
            if param.numel() > 100_000 and not self.state[param]:
                self.state[param]["kept"] = param.new_zeros(2**30)
        return super().step()
"""
MNIST_PARAMETERS = 784 * 128 + 128 + 128 * 10 + 10


@pytest.fixture
def timed_model(monkeypatch):
    """Makes a model on whose clock a pass takes three seconds for each example."""
    clock = types.SimpleNamespace(now=0.0, last_pass=0.0)
    monkeypatch.setattr(builtins, "clock", clock, raising=False)

    def make(algorithm="adamw", seconds_an_example=3, **flags):
        path = str(algorithm)
        settings = RunSettings(framework="pytorch", workload="mnist", submission_path=path, **flags)
        model = Model(settings, lambda: clock.now)
        plain = model.workload.model_fn

        def model_fn(params, batch, *others, **keywords):
            clock.last_pass = seconds_an_example * len(batch["inputs"])
            clock.now += clock.last_pass
            return plain(params, batch, *others, **keywords)

        model.workload.model_fn = model_fn
        return model

    return make


def update_of(model, period=None):
    return timing.time_update(model, period, 4, lambda _: None)


@pytest.mark.parametrize(
    ("name", "period"),
    [*(("hidden", period) for period in (10, 30, 50, 100)), ("update_freq", 130)],
)
def test_a_refresh_counts_in_full_and_the_first_step_not_at_all(timed_model, mine, name, period):
    found = update_of(timed_model(f"{mine(OPTIMIZERS)}:Refreshing", hparams={name: period}))
    assert (found.seconds, found.passes) == (pytest.approx(1 + 100 / period), 1)


def test_a_longer_hidden_period_can_be_given(timed_model, mine):
    model = timed_model(f"{mine(OPTIMIZERS)}:Refreshing", hparams={"hidden": 250})
    assert update_of(model, period=250).seconds == pytest.approx(1.4)


@pytest.mark.parametrize(("name", "steps"), [("soap", 10), ("shampoo", 20)])
def test_the_bundled_preconditioners_are_timed_over_their_periods(timed_model, name, steps):
    model = timed_model(name, config=["model.width=4"])
    assert update_of(model).steps == steps


def test_a_late_start_is_waited_for_and_an_endless_one_is_refused():
    values = {"precondition_frequency": 30, "start_preconditioning_step": 250, "ns_steps": 7}
    assert periods.window_for(values, is_bundled=False, given=None) == (250, 120)
    with pytest.raises(InputError, match=r"update_period=5000.*--period"):
        periods.window_for({"update_period": 5000}, is_bundled=False, given=None)


def test_steps_that_compile_are_not_timed():
    compiled, turns = [], iter(range(1000))

    def turn():
        compiled.extend([1] * ((step := next(turns)) == 12))
        return timing._Turn(500 if step == 12 else 0.1, 0, 1)

    found = timing._whole_periods(turn, 10, compiled.__len__, "mine")
    assert {each.step for each in found} == {0.1}
    with pytest.raises(InputError, match="mine keeps compiling"):
        timing._whole_periods(turn, 10, turns.__next__, "mine")


def test_a_second_pass_is_no_update(timed_model):
    found = update_of(timed_model("sam"))
    assert (found.passes, found.seconds, found.passes_are_timed) == (2, 0, False)


def test_work_that_grows_with_the_batch_counts_as_passes(timed_model, mine):
    found = update_of(timed_model(f"{mine(OPTIMIZERS)}:Curved"), period=1)
    assert (found.passes, found.seconds, found.passes_are_timed) == (3, 1, True)


def test_steps_that_tell_nothing_are_refused(timed_model, mine, tmp_path):
    with pytest.raises(InputError, match="became NaN"):
        update_of(timed_model(f"{mine(OPTIMIZERS)}:Exploding"), period=5)
    with pytest.raises(InputError, match=r"never calls workload\.model_fn"):
        update_of(timed_model(write_submission(tmp_path / "idle.py")), period=1)


@pytest.mark.parametrize(("seconds", "given", "size"), [(0.1, None, 16), (0.4, None, 4), (9, 5, 5)])
def test_a_slow_pass_is_timed_on_a_part_of_the_batch(timed_model, seconds, given, size):
    found = timing.time_pass(timed_model(seconds_an_example=seconds), given)
    assert (found.batch_size, found.seconds) == (size, pytest.approx(size * seconds))


def test_a_batch_that_does_not_fit_is_halved():
    def seconds_at(size):
        if size > 100:
            raise MemoryError
        return 0.001

    assert timing._affordable_size(seconds_at, 1, 512) == 64


def test_the_sentences_say_what_was_scaled():
    timed = timing.PassTime("a CPU", 10, 40, 8, 0.5)
    update = timing.UpdateTime(16, 1, False, 0.25, 0.01, 100, 80)
    first = joined("a", "w", timed, update)
    other = joined("b", "w", timed, update._replace(batch_size=32, passes=2, seconds=1))
    text = " ".join(wording.sentences([first, other]))
    assert "b takes an estimated 4.00" in text and "at a batch of 32 against 16" in text
    assert "timed on a batch of 8" in text and "20.0% of a step of a" in text
    whole = dataclasses.replace(first, timed_batch_size=16, update_sec=0.001)
    assert "scaled" not in " ".join(wording.sentences([whole, whole]))
    assert wording.table([whole]).rows[0][2:5] == ["1 s", "1", "under 11 ms"]
    assert "takes 2.00" in next(wording.overall([[first, other], [first, first]]))


@pytest.mark.parametrize("framework", ["pytorch", "jax"])
def test_the_state_of_every_kind_of_algorithm(framework):
    plain = {"pytorch": "torch.optim.SGD", "jax": "optax.sgd"}[framework]
    found = algoperf.cost(
        *("adamw", f"plain={plain}", "template", "sam"),
        workloads="mnist",
        framework=framework,
        hparams="plain=momentum=0.9",
        period=1,
    )
    assert [cost.algorithm for cost in found] == ["adamw", "plain", "template", "sam"]
    assert {(x.parameters, x.weight_bytes / 4) for x in found} == {(MNIST_PARAMETERS,) * 2}
    ratios = [cost.state_bytes / cost.weight_bytes for cost in found]
    assert ratios[:3] == pytest.approx([2, 1, 2], abs=0.01)
    assert (found[0].passes, found[3].passes) == (1, 2)


@pytest.mark.parametrize("framework", ["pytorch", "jax"])
@pytest.mark.slow_cases("jax")
def test_the_command_on_a_workload_of_ones_own(framework, tmp_path, capsys):
    definition, _ = starters.write("workload", tmp_path / "points", framework)
    assert main(["cost", "adamw", "lion", f"--workloads={definition}", "--batch_size=16"]) == 0
    shown = capsys.readouterr().out
    assert "points has 4,546 parameters" in shown and "(scaled)" in shown
    assert "A whole step of lion takes an estimated" in shown and "at a batch of 64" in shown


def test_a_variant_that_changes_only_the_full_size_is_measured(tmp_path):
    (path := tmp_path / "narrow.yaml").write_text("base: mnist\nmodel.width: 16")
    (found,) = algoperf.cost("adamw", workloads=path, framework="pytorch")
    assert found.parameters == 785 * 16 + 17 * 10


@pytest.mark.parametrize("framework", ["pytorch", "jax"])
@pytest.mark.slow_cases("jax")
def test_a_model_that_does_not_fit_is_refused(framework):
    with pytest.raises(InputError) as refusal:
        algoperf.cost("adamw", workloads="criteo1tb", framework=framework, memory_gib=1)
    assert refusal.match("not fit in the 1.0 GiB that --memory_gib allows")
    assert refusal.match("4.0 GiB for the weights and their gradients.*--config")


def test_a_state_or_a_batch_that_does_not_fit_is_refused(mine):
    flags = {"workloads": "mnist", "framework": "pytorch", "memory_gib": 0.5}
    with pytest.raises(InputError, match=r"greedy on mnist .* 4.0 GiB for the optimizer's state"):
        algoperf.cost(f"greedy={mine(OPTIMIZERS)}:Greedy", **flags)
    with pytest.raises(InputError, match=r"GiB for a batch of 1,000,000.*Lower --batch_size"):
        algoperf.cost("adamw", **flags, batch_size=10**6)


def test_a_state_that_does_not_fit_is_refused_in_jax(mine):
    path = mine("""
        import jax, jax.numpy as jnp, optax
        def greedy():
            def init(params):
                is_full = any(leaf.size > 100_000 for leaf in jax.tree.leaves(params))
                return jnp.zeros(2**30 if is_full else 1)
            return optax.GradientTransformation(init, lambda updates, state, _: (updates, state))
    """)
    with pytest.raises(InputError, match=r"4\.0 GiB for the optimizer's state"):
        algoperf.cost(f"{path}:greedy", workloads="mnist", framework="jax", memory_gib=2)


def test_a_containers_limit_counts_and_its_file_cache_does_not(tmp_path):
    files = {
        "proc/meminfo": "MemTotal: 99 kB\nMemAvailable:   50 kB\n",
        "proc/self/cgroup": "0::/job/step\n",
        "sys/fs/cgroup/job/step/memory.max": "max\n",
        "sys/fs/cgroup/job/memory.max": "9000\n",
        "sys/fs/cgroup/job/memory.current": "8500\n",
        "sys/fs/cgroup/job/memory.stat": "active_file 7\ninactive_file 500\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.usable(tmp_path) == 900


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["adamw"], "Name the algorithms and the workloads"),
        (["adamw", "--workloads=mnist", "--hparams=muon=lr=1"], "algorithm in --hparams"),
        (["adamw", "--workloads=wmt", "--config=model.vocab_size=9"], "official model.vocab_size"),
    ],
)
def test_bad_input(arguments, message, capsys):
    assert main(["cost", *arguments]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("cifar", (3, 32, 32)),
        ("criteo1tb", (39,)),
        ("fastmri", (320, 320)),
        ("finewebedu_lm", (1024,)),
        ("imagenet_resnet_gelu", (3, 224, 224)),
        ("imagenet_vit", (3, 224, 224)),
        ("librispeech_conformer", (320_000,)),
        ("librispeech_deepspeech", (320_000,)),
        ("wmt", (256,)),
    ],
)
def test_generated_batches_have_the_official_shapes(name, shape):
    workload = workloads.build_workload(load_definition(name), "pytorch")
    inputs = batches.Batches(workload).of_size(2)["inputs"]
    if "speech" in name:
        inputs, paddings = inputs
        assert not np.any(paddings)
    assert inputs.shape == (2, *shape)


def test_a_generated_batch_of_graphs_fills_its_room():
    workload = workloads.build_workload(load_definition("ogbg"), "pytorch")
    graphs = batches.Batches(workload).of_size(4)["inputs"]
    assert (graphs.n_node.tolist(), len(graphs.edges)) == ([26] * 4 + [1], 4 * 56)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "smaller"),
    [
        ("cifar", {}),
        ("criteo1tb", {"vocab_size": 64}),
        ("fastmri", {}),
        ("finewebedu_lm", {"layers": 1, "width": 16, "mlp_width": 16}),
        ("imagenet_resnet", {"width": 4}),
        ("imagenet_vit", {"blocks": 1}),
        ("librispeech_conformer", {"width": 32}),
        ("librispeech_deepspeech", {"width": 16, "recurrent_layers": 1}),
        ("ogbg", {}),
        ("wmt", {"layers": 1, "width": 32}),
    ],
)
def test_every_model_takes_its_generated_batches(name, smaller):
    config = [f"model.{field}={value}" for field, value in smaller.items()]
    in_pytorch, in_jax = (
        Model(RunSettings(framework=framework, workload=name, config=config))
        for framework in ("pytorch", "jax")
    )
    weights, rng = in_pytorch.new_weights(), in_pytorch.rng
    for batch in map(in_pytorch.engine.place, both_batches(in_pytorch)):
        loss, count, _ = training_loss(in_pytorch.workload, Recipe(), weights, batch, rng, True)
        assert 0 < (loss / count).item() < np.inf
    weights = jax.eval_shape(in_jax.workload.init_variables, in_jax.rng)
    run = in_jax.gauge.plain_pass(in_jax.workload, Recipe())
    for batch in both_batches(in_jax):
        gradients, _ = jax.eval_shape(run, weights, batch, in_jax.rng)
        assert jax.tree.structure(gradients) == jax.tree.structure(weights[0])


def both_batches(model):
    return model.batches.cheapest(), model.batches.of_size(1)
