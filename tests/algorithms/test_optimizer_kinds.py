"""One optimizer of each kind, by name alone, against a loop written as its authors document it."""

import contextlib
import functools
import runpy

import heavyball
import jax
import jax.numpy as jnp
import muon
import numpy as np
import optax
import pytest
import pytorch_optimizer
import schedulefree
import torch
from own_files import flax_model, pytorch_model, write_workload
from support import read_json, runner

import algoperf
from algoperf import InputError
from algoperf.engines.pytorch.process import some_process_group
from algoperf.harness import rehearsal
from algoperf.harness.settings import RunSettings

STEPS, STEP_HINT = 10, 100
PLAIN = {"schedule": "constant", "warmup_factor": 0}
# A stream is not shuffled, so that a bare loop can read the same batches.
DATA = """
def dataset(split):
    generator = np.random.default_rng(0)
    return ((generator.integers(20, size=3), generator.normal(size=2)) for _ in range(80))

def loss(outputs, targets):
    return ((outputs - targets) ** 2).mean(1)
"""
MODELS = {
    "pytorch": pytorch_model(
        """
        self.table, self.conv = nn.Embedding(20, 4), nn.Conv1d(3, 5, 2)
        self.hidden, self.head = nn.Linear(15, 6), nn.Linear(6, 2)
        """,
        """
        torch.manual_seed(int(x.sum()))  # For optimizers that draw.
        return self.head(self.hidden(self.conv(self.table(x)).tanh().flatten(1)).tanh())
        """,
    ),
    "jax": flax_model(
        """
        x = nn.Embed(20, 4, name="table")(x).reshape(len(x), -1)
        return nn.Dense(2, name="head")(nn.tanh(nn.Dense(6, name="hidden")(x)))
        """
    ),
}


@pytest.fixture(autouse=True)
def uncompiled():
    """heavyball would compile for minutes."""
    with torch.compiler.set_stance("force_eager"):
        yield


@pytest.fixture
def through_the_harness(tmp_path):
    """Ten steps, of which the last five are taken again after a resume."""

    def run(optimizer, framework, point):
        workload = write_workload(tmp_path, framework, DATA, MODELS[framework])
        settings = RunSettings(
            framework=framework,
            workload=str(workload),
            optimizer=optimizer,
            hparams=point or None,
            experiment_dir=str(tmp_path / "logs"),
        )
        settings = rehearsal.shortened(settings, 5, STEPS)
        whole = rehearsal.run(settings)
        assert whole.result.error is None and whole.result.global_step == STEPS
        assert rehearsal.resume(settings, whole, 5)[0] is rehearsal.Verdict.EXACT
        code = runpy.run_path(tmp_path / "net.py")
        inputs, targets = map(np.stack, zip(*code["dataset"]("train"), strict=True))
        batches = zip(np.split(inputs, STEPS), np.split(np.float32(targets), STEPS), strict=True)
        return whole, code, list(batches)

    return run


def assert_ends_alike(run, weights):
    assert len(weights) == len(run.last_weights)
    for (name, ours), theirs in zip(run.last_weights.items(), weights, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-6, err_msg=name)
    assert any(
        np.abs(x - run.first_weights[name]).max() > 1e-4 for name, x in run.last_weights.items()
    )


def usual(optimizer, closure):
    closure()
    for each in optimizer if isinstance(optimizer, list) else [optimizer]:
        each.step()


def split(model):
    """These Muons take no kernels, so that one is a matrix which shares the kernel's memory."""
    kernel, matrix = model.conv.weight, model.hidden.weight
    flat = torch.nn.Parameter(kernel.detach().flatten(1))
    kernel.register_post_accumulate_grad_hook(lambda x: setattr(flat, "grad", x.grad.flatten(1)))
    return [flat, matrix], [x for x in model.parameters() if x is not kernel and x is not matrix]


def torch_muon(model):
    hidden, rest = split(model)
    adamw = torch.optim.AdamW(rest, 0.003, (0.9, 0.95), weight_decay=0.1)
    return [torch.optim.Muon(hidden, 0.01), adamw]


def grouped_muon(model):
    hidden, rest = split(model)
    groups = [{"params": hidden, "use_muon": True}, {"params": rest, "use_muon": False}]
    return muon.MuonWithAuxAdam(groups)


def with_graph(optimizer, closure):
    closure(create_graph=True)
    optimizer.step()


def two_passes(optimizer, closure):
    closure()
    optimizer.first_step(zero_grad=True)
    closure()
    optimizer.second_step(zero_grad=True)


def schedule_free(model):
    optimizer = schedulefree.ScheduleFreeWrapper(torch.optim.SGD(model.parameters(), 0.1))
    optimizer.train()
    return optimizer


def of_parameters(make, *arguments, **keywords):
    return lambda model: make(model.parameters(), *arguments, **keywords)


PYTORCH = {
    "torch.optim.Muon": (
        PLAIN | {"lr": 0.01},
        "param_form=matrices, adamw_lr=0.3 x lr",
        torch_muon,
        usual,
    ),
    "muon.MuonWithAuxAdam": (
        PLAIN,
        "param_form=groups, process_group=True, adamw_lr=0.015 x lr",
        grouped_muon,
        usual,
    ),
    "pytorch_optimizer.SophiaH": (
        PLAIN | {"update_period": 3},
        "create_graph=True",
        of_parameters(pytorch_optimizer.SophiaH, update_period=3),
        with_graph,
    ),
    "pytorch_optimizer.AdamMini": (
        PLAIN | {"lr": 0.01},
        None,
        lambda model: pytorch_optimizer.AdamMini(model, 0.01),
        usual,
    ),
    "pytorch_optimizer.AliG": (
        {},
        "closure=only",
        of_parameters(pytorch_optimizer.AliG),
        lambda optimizer, closure: optimizer.step(closure),
    ),
    "pytorch_optimizer.Ranger21": (
        {},
        "num_iterations=the length of the schedule",
        of_parameters(pytorch_optimizer.Ranger21, num_iterations=STEP_HINT),
        usual,
    ),
    "pytorch_optimizer.SAM": (
        PLAIN | {"inner": "torch.optim.SGD", "lr": 0.1, "momentum": 0.5},
        "inner=torch.optim.SGD, closure=extra",
        of_parameters(pytorch_optimizer.SAM, torch.optim.SGD, lr=0.1, momentum=0.5),
        two_passes,
    ),
    "pytorch_optimizer.Lookahead": (
        PLAIN | {"k": 3},
        "inner=torch.optim.AdamW",
        lambda model: pytorch_optimizer.Lookahead(torch.optim.AdamW(model.parameters()), k=3),
        usual,
    ),
    "schedulefree.ScheduleFreeWrapper": (
        PLAIN | {"lr": 0.1},
        "inner=torch.optim.SGD, inner_beta1=0",
        schedule_free,
        usual,
    ),
    "pytorch_optimizer.Lion": (
        PLAIN | {"cautious": True},
        None,
        of_parameters(pytorch_optimizer.Lion, cautious=True),
        usual,
    ),
    "heavyball.SOAP": (PLAIN, None, of_parameters(heavyball.SOAP), usual),
}


@pytest.mark.filterwarnings("ignore:Using backward")
@pytest.mark.parametrize("name", PYTORCH)
def test_a_pytorch_optimizer_steps_as_in_a_bare_loop(through_the_harness, name):
    point, setup, make, step = PYTORCH[name]
    run, code, batches = through_the_harness(name, "pytorch", point)
    assert run.result.provenance.get("optimizer_setup") == setup
    model = code["model"]()
    model.load_state_dict({key: torch.tensor(x) for key, x in run.first_weights.items()})

    def closure(batch, create_graph=False):
        model.zero_grad()
        with torch.enable_grad():
            loss = code["loss"](model(batch[0]), batch[1]).mean()
            loss.backward(create_graph=create_graph)
        return loss

    with some_process_group() if name.startswith("muon") else contextlib.nullcontext():
        optimizer = make(model)
        for batch in batches:
            step(optimizer, functools.partial(closure, [*map(torch.tensor, batch)]))
    assert_ends_alike(run, [param.numpy(force=True) for param in model.parameters()])


def plain_loop(transform, extras=lambda loss, params: {}):
    def train(params, losses):
        state = transform.init(params)
        for loss in losses:
            gradients = jax.grad(loss)(params)
            updates, state = transform.update(gradients, state, params, **extras(loss, params))
            params = optax.apply_updates(params, updates)
        return params

    return train


def lookahead_loop(params, losses):
    transform = optax.lookahead(optax.adamw(1e-3), sync_period=4, slow_step_size=0.5)
    params = optax.LookaheadParams.init_synced(params)
    state = transform.init(params)
    for loss in losses:
        updates, state = transform.update(jax.grad(loss)(params.fast), state, params)
        params = optax.apply_updates(params, updates)
    return params.fast


def own_schedule(workload, learning_rate=0.01):
    return optax.adamw(
        optax.warmup_cosine_decay_schedule(0.0, learning_rate, 2, workload.step_hint)
    )


def traceable_schedule(learning_rate=0.01):
    return optax.adamw(optax.cosine_decay_schedule(learning_rate, STEPS))


JAX = {
    "optax.lookahead": (PLAIN | {"sync_period": 4}, lookahead_loop),
    "optax.contrib.mechanize": (
        PLAIN | {"lr": 1.0, "s_init": 1e-3},
        plain_loop(optax.contrib.mechanize(optax.adamw(1.0), s_init=1e-3)),
    ),
    "optax.contrib.sophia": (
        PLAIN,
        plain_loop(optax.contrib.sophia(1e-3), lambda loss, _: {"obj_fn": loss}),
    ),
    "optax.polyak_sgd": ({}, plain_loop(optax.polyak_sgd(), lambda loss, x: {"value": loss(x)})),
    f"{__file__}:own_schedule": (
        {},
        plain_loop(optax.adamw(optax.warmup_cosine_decay_schedule(0.0, 0.01, 2, STEP_HINT))),
    ),
    f"{__file__}:traceable_schedule": ({}, plain_loop(traceable_schedule())),
}


@pytest.mark.parametrize("name", JAX, ids=lambda name: name.rpartition(":")[2])
@pytest.mark.slow_cases("mechanize", "sophia", "own_schedule")
def test_an_optax_transform_steps_as_in_a_bare_loop(through_the_harness, name):
    point, train = JAX[name]
    run, code, batches = through_the_harness(name, "jax", point)
    model = code["model"]()
    form = jax.tree.structure(
        jax.eval_shape(model.init, jax.random.key(0), batches[0][0])["params"]
    )

    def loss(batch, params):
        return code["loss"](model.apply({"params": params}, batch[0]), batch[1]).mean()

    start = form.unflatten(map(jnp.asarray, run.first_weights.values()))
    end = train(start, [functools.partial(loss, batch) for batch in batches])
    assert_ends_alike(run, jax.tree.leaves(end))


def test_what_was_decided_is_printed_and_can_be_overridden(flags, caplog):
    flags |= {"optimizer": "torch.optim.Muon", "max_global_steps": 2, "overwrite": True}
    with caplog.at_level("INFO", "absl"):
        algoperf.run(**flags)
    assert "runs with param_form=matrices, adamw_lr=0.3 x lr" in caplog.text
    (result,) = algoperf.run(**flags, hparams="adamw_lr=0.01")
    assert result.provenance["optimizer_setup"] == "param_form=matrices"
    with pytest.raises(InputError, match=r"(?s)Muon cannot take a step here.*def make\(params"):
        algoperf.run(**flags, hparams="param_form=all")
    with pytest.raises(InputError, match="adamw_lr would have no effect"):
        algoperf.run(**flags | {"optimizer": "torch.optim.SGD"}, hparams="adamw_lr=0.01")


def test_a_misspelt_keyword_is_caught_behind_kwargs(flags):
    with pytest.raises(InputError, match="Did you mean 'cautious'"):
        algoperf.run(**flags, optimizer="pytorch_optimizer.Lion", hparams="cautios=true")


def test_a_factory_that_names_the_model_gets_it(flags, mine, seen):
    path = mine("""
        import torch

        def make(params, model, lr=0.1):
            seen.append([*map(id, params)] == [*map(id, model.parameters())])
            return torch.optim.SGD(params, lr)
    """)
    (result,) = algoperf.run(**flags, optimizer=f"{path}:make")
    assert result.error is None and set(seen) == {True}


MATRICES_ONLY = """
import torch

class Plain(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1):
        super().__init__(params, {{"lr": lr}})

    def step(self):
        for p in self.param_groups[0]["params"]:
            {check}
            p.data {assignment} self.param_groups[0]["lr"] * p.grad
"""


def test_kernels_train_whether_or_not_the_optimizer_assigns_to_data(through_the_harness, mine):
    ends = []
    for name, assignment in {"a.py": "-=", "b.py": "= p.data -"}.items():
        path = mine(MATRICES_ONLY.format(check="assert p.ndim == 2", assignment=assignment), name)
        ends.append(through_the_harness(f"{path}:Plain", "pytorch", {})[0])
    assert_ends_alike(ends[0], list(ends[1].last_weights.values()))


def test_a_slip_in_the_code_for_vectors_does_not_hand_them_to_adamw(flags, mine):
    path = mine(MATRICES_ONLY.format(check="p.ndim == 2 or p.gard", assignment="-="))
    (result,) = algoperf.run(**flags, optimizer=f"{path}:Plain")
    assert "no attribute 'gard'" in result.error


def test_one_that_only_fails_on_scalars_still_trains_everything(flags, mine):
    flags |= {"workload": "finewebedu_lm", "overwrite": True}
    results = []
    for name, check in {"a.py": "pass", "b.py": "p.size(0)"}.items():
        path = mine(MATRICES_ONLY.format(check=check, assignment="= p.data -"), name)
        results += algoperf.run(**flags, optimizer=f"{path}:Plain")
    assert results[1].provenance["optimizer_setup"] == "param_form=no_scalars"
    assert results[0].best_value == results[1].best_value


def test_no_parameter_is_trained_twice(flags):
    with pytest.raises(InputError, match="AdamW would train those parameters too"):
        algoperf.run(**flags, optimizer="pytorch_optimizer.AdamMini", hparams="param_form=matrices")


def test_a_wrapper_that_only_loads_the_inner_state_gets_adamw(flags):
    (result,) = algoperf.run(**flags, optimizer="pytorch_optimizer.OrthoGrad", max_global_steps=1)
    assert result.provenance["optimizer_setup"] == "inner=torch.optim.AdamW"


@pytest.mark.parametrize(
    ("point", "shares"),
    [
        ({}, [1, 1, 1]),
        ({"warmup_factor": 0}, [1, 1, 1]),
        ({"schedule": "constant"}, [1, 1, 1]),
        ({"warmup_factor": 0.5}, [1 / 12, 1, 1]),
        ({"schedule": "linear"}, [1, 1 / 2, 1 / 12]),
        ({"total_steps": 5, "warmup_factor": 0}, [1, 1 / 2, 0.01704]),
    ],
)
def test_only_what_is_asked_for_goes_on_top_of_its_own_schedule(flags, mine, seen, point, shares):
    path = mine("""
        import torch

        def make(params, total_steps, lr=1.0):
            optimizer = torch.optim.SGD(params, lr)
            optimizer.register_step_pre_hook(lambda x, *_: seen.append(x.param_groups[0]["lr"]))
            return optimizer
    """)
    flags |= {"config": "validation_target_value=2", "hparams": point or None}
    algoperf.run(**flags, optimizer=f"{path}:make")
    assert [seen[-12], seen[-6], seen[-1]] == pytest.approx(shares, rel=1e-3)


def test_a_factory_may_choose_its_optimizer_by_a_word(flags, mine):
    path = mine("""
        import torch

        def make(params, optimizer, lr=0.1):
            return getattr(torch.optim, optimizer.upper())(params, lr)
    """)
    (result,) = algoperf.run(**flags, optimizer=f"{path}:make", hparams="optimizer=sgd")
    assert result.error is None and "optimizer_setup" not in result.provenance


BAG = """
def model():
    net = nn.Sequential(nn.EmbeddingBag(20, 4, sparse={sparse}), nn.Dropout(0.5), nn.Linear(4, 2))
    net.spare = nn.Parameter(torch.zeros(3))
    return net
"""


def test_muon_leaves_a_model_with_no_hidden_matrix_to_adamw(flags, tmp_path):
    flags["workload"] = write_workload(tmp_path, "pytorch", DATA, BAG.format(sparse=False))
    flags |= {"tuning_search_space": "none", "hparams": "lr=0.01", "overwrite": True}
    ours, theirs = (algoperf.run(**flags, optimizer=name)[0] for name in ("muon", "adamw"))
    assert ours.error is None and ours.best_value == theirs.best_value
    (result,) = algoperf.run(**flags, optimizer="torch.optim.Muon")
    assert "AdamW trains the whole model" in result.provenance["optimizer_setup"]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_sparse_gradient_is_clipped_as_a_dense_one(flags, tmp_path, precision):
    flags |= {"optimizer": "torch.optim.SGD", "precision": precision, "overwrite": True}
    losses = []
    for sparse, clip in ((True, 0.1), (False, 0.1), (False, 100)):
        flags["workload"] = write_workload(tmp_path, "pytorch", DATA, BAG.format(sparse=sparse))
        (result,) = algoperf.run(**flags, hparams=f"lr=0.5,grad_clip={clip}")
        losses.append(result.best_value)
    assert losses[0] == pytest.approx(losses[1], rel=1e-5) != losses[2]


NOISY = """
import os, pathlib, torch

class Noisy(torch.optim.SGD):
    def step(self, closure=None):
        super().step(closure)
        params = self.param_groups[0]["params"]
        for param in params:
            param.data.add_(torch.randn_like(param), alpha=1e-3)
        path = pathlib.Path(__file__).with_name(f"rank_{os.environ['RANK']}.json")
        path.write_text(str([param.tolist() for param in params]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("closure", ["none", "only"])
def test_two_ranks_stay_alike_with_an_unused_parameter_and_random_steps(flags, tmp_path, closure):
    (tmp_path / "noisy.py").write_text(NOISY)
    flags["workload"] = write_workload(tmp_path, "pytorch", DATA, BAG.format(sparse=False))
    flags |= {"optimizer": tmp_path / "noisy.py:Noisy", "hparams": f"closure={closure}"}
    finished = runner(flags, ranks=2)
    assert finished.returncode == 0, finished.stderr
    assert read_json(tmp_path / "rank_0.json") == read_json(tmp_path / "rank_1.json")
