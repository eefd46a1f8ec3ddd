"""The training step that `pytorch_submission` and `jax_submission` put around an optimizer."""

import math

import jax
import numpy as np
import optax
import pytest
from support import (
    both_frameworks,
    curve,
    final_arrays,
    runner,
)
from toy_workloads import Loop, Quadratic, assert_close, draw, laid_out, quadratic_path

import algoperf
from algoperf import jax_sharding_utils, spec
from algoperf.algorithms import parameters
from algoperf.loader import sources

START, *TARGETS = (draw(np.random.default_rng(seed)) for seed in range(6))
SGD = {"pytorch": "torch.optim.SGD", "jax": "optax.sgd"}
PLAIN = {"schedule": "constant", "warmup_factor": 0}


@pytest.mark.parametrize(
    ("kind", "shape", "outputs_first", "expected"),
    [
        ("ATTENTION_Q", (384, 6, 64), False, (384, 384)),
        ("WEIGHT", (1024, 8, 128), False, (1024, 1024)),
        ("ATTENTION_OUT", (6, 64, 100), False, (384, 100)),
        ("ATTENTION_BIAS", (6, 64), False, None),
        ("CONV_WEIGHT", (5, 1, 512), False, (5, 512)),
        ("CONV_WEIGHT", (512, 1, 5), True, (512, 5)),
        ("WEIGHT", (), True, None),
    ],
)
def test_a_parameters_matrix(kind, shape, outputs_first, expected):
    info = parameters.describe("name", spec.ParameterType[kind], shape, False, outputs_first)
    assert (info.matrix_shape, info.rank) == (expected, len(shape))


GROUPS = {
    "pytorch": """
        import torch
        def make(params, param_info, lr=1.0):
            rates = [lr if param_info[p].type.name == "BIAS" else lr / 2 for p in params]
            return torch.optim.SGD([{"params": p, "lr": rate} for p, rate in zip(params, rates)])
        submission = pytorch_submission(make)
    """,
    "jax": """
        import jax, optax
        def make(param_info, lr=1.0):
            labels = jax.tree.map(lambda info: info.type.name == "BIAS", param_info)
            return optax.partition({True: optax.sgd(lr), False: optax.scale(-lr / 2)}, labels)
        submission = jax_submission(make)
    """,
}


@both_frameworks
def test_each_group_keeps_its_rate_under_the_schedule(mine, framework):
    path = quadratic_path(mine(GROUPS[framework]), framework, START, TARGETS, warmup_factor=0.25)
    expected = START
    for share, target in ((0.25, TARGETS[0]), (0.5, TARGETS[1])):
        expected = {
            name: w + share * (1 if name == "bias" else 0.5) * (target[name] - w)
            for name, w in expected.items()
        }
    assert_close(path[1], laid_out(expected, framework), 1e-6)


def test_a_finished_optax_transform_has_its_updates_scheduled(mine):
    path = mine("import optax\nsubmission = jax_submission(optax.sgd(0.1, 0.9))")
    expected = quadratic_path("optax.sgd", "jax", START, TARGETS, learning_rate=0.1, momentum=0.9)
    assert_close(quadratic_path(path, "jax", START, TARGETS), expected, 1e-6)


@both_frameworks
def test_weight_averaging_evaluates_the_average_and_leaves_training_alone(framework):
    point = {"learning_rate": 0.5, **PLAIN}
    trained = quadratic_path(SGD[framework], framework, START, TARGETS, **point)
    averaged = quadratic_path(SGD[framework], framework, START, TARGETS, average_decay=0.6, **point)
    shares = 0.6 ** np.arange(len(TARGETS))[::-1]
    expected = jax.tree.map(lambda *steps: np.average(steps, 0, shares), *trained)
    assert_close(averaged[-1], expected, 1e-6)


@both_frameworks
def test_schedule_free_training_does_not_depend_on_when_evals_fall(framework):
    ends = []
    for evaluates in (False, True):
        workload = Quadratic(framework, START)
        loop = Loop("schedule_free_adamw", framework, workload, (workload.params, None), lr=0.3)
        for target in TARGETS:
            trained = loop.step(workload.batch(target))
            if evaluates:
                assert (
                    not np.array_equal(loop.evaluated()["wide"], trained["wide"]) or loop.steps < 3
                )
        ends.append(trained)
    assert_close(*ends, 0)


def test_own_eval_params_and_a_schedule_free_part_of_a_chain(mine):
    doubled = mine("""
        import optax
        submission = jax_submission(optax.sgd, eval_params=lambda _, p: optax.tree.scale(2, p))
    """)
    plain = quadratic_path("optax.sgd", "jax", START, TARGETS, schedule="constant")
    assert_close(quadratic_path(doubled, "jax", START, TARGETS), optax.tree.scale(2, plain), 0)
    nested = mine("""
        import jax, optax
        def make(param_info, learning_rate):
            parts = {2: optax.contrib.schedule_free_adamw(learning_rate), 1: optax.set_to_zero()}
            return optax.partition(parts, jax.tree.map(lambda i: 1 + (i.rank == 2), param_info))
        submission = jax_submission(make)
    """)
    ours, whole = (
        quadratic_path(name, "jax", START, TARGETS, learning_rate=0.3)[-1]
        for name in (nested, "optax.contrib.schedule_free_adamw")
    )
    assert_close([ours["wide"], ours["bias"]], [whole["wide"], START["bias"]], 1e-6)


@pytest.mark.parametrize(
    ("name", "framework"), [("torch.optim.LBFGS", "pytorch"), ("optax.lbfgs", "jax")]
)
@pytest.mark.slow_cases("jax")
def test_a_line_search_gets_its_closure_and_solves_a_quadratic(name, framework):
    end = quadratic_path(name, framework, START, TARGETS[:1] * 4, **PLAIN)[-1]
    assert_close(end, laid_out(TARGETS[0], framework), 1e-4)


def test_sam_inside_a_chain_and_from_another_package(mine):
    chained = """
        import optax
        def make(learning_rate):
            ascent = optax.chain(optax.contrib.normalize(), optax.sgd(5.0))
            sam = optax.contrib.sam(optax.sgd(learning_rate), ascent, opaque_mode=True)
            return optax.chain(optax.identity(), sam)
        submission = jax_submission(make)
    """
    theirs = """
        import pytorch_optimizer, torch
        def make(params, lr):
            return pytorch_optimizer.SAM(params, torch.optim.SGD, rho=5.0, lr=lr)
        submission = pytorch_submission(make)
    """
    g = {name: START[name] - TARGETS[0][name] for name in START}
    factor = 1 + 5 / math.hypot(*map(np.linalg.norm, g.values()))
    expected = {name: START[name] - 0.1 * factor * g[name] for name in START}
    for framework, text in [("jax", chained), ("pytorch", theirs)]:
        end = quadratic_path(mine(text), framework, START, TARGETS[:1], lr=0.1, **PLAIN)[-1]
        assert_close(end, laid_out(expected, framework), 1e-6)


def test_the_jax_step_donates_its_buffers_even_if_the_state_holds_the_weights(mine):
    path = mine("""
        import optax
        def update(g, state, params):
            return optax.tree.scale(-0.1, g), (params, params, state[2] + 1)
        keeper = optax.GradientTransformation(lambda params: (params, params, 0.0), update)
        submission = jax_submission(keeper)
    """)
    workload = Quadratic("jax", START)
    loop = Loop(path, "jax", workload, (jax_sharding_utils.replicate(workload.params), None))
    for target in TARGETS:
        before = jax.tree.leaves(
            (loop.params, loop.state.state.step, loop.state.state.optimizer[2])
        )
        loop.step(workload.batch(target))
        assert all(each.is_deleted() for each in before)
    assert loop.state.train_step._cache_size() == 1


@both_frameworks
def test_micro_batches_give_the_same_update(flags, framework):
    flags |= {"framework": framework, "optimizer": "sam", "hparams": "lr=0.05,grad_clip=0.5"}
    whole, parts = (
        algoperf.run(**flags | {"experiment_name": str(n)}, micro_batches=n)[0] for n in (1, 4)
    )
    assert curve(parts.folder) == [pytest.approx(row, rel=1e-5) for row in curve(whole.folder)]
    assert parts.provenance["micro_batches"] == 4


def resumed_and_whole(flags, run):
    """The folders of a trial that was stopped after step 4, and of one that was not."""
    run(flags | {"experiment_name": "whole"})
    run(flags | {"experiment_name": "resumed", "max_global_steps": 4})
    run(flags | {"experiment_name": "resumed", "resume_last_run": True})
    leaf = f"{flags['workload']}_{flags['framework']}/trial_1"
    return [flags["experiment_dir"] / name / leaf for name in ("resumed", "whole")]


def resumable():
    quick = [(name, "lr=0.05") for name in ("schedule_free_adamw", "muon")]
    quick += [("shampoo", "lr=0.05,root_period=3"), ("sam", "lr=0.05,average_decay=0.8")]
    others = [name for name in sources.bundled_names() if name not in dict(quick)]
    return quick + [pytest.param(name, None, marks=pytest.mark.slow) for name in others]


@both_frameworks
@pytest.mark.parametrize(("name", "hparams"), resumable())
@pytest.mark.slow_cases("period=3-jax")
def test_a_resume_is_exact(flags, caplog, framework, name, hparams):
    flags |= {"framework": framework, "optimizer": name, "hparams": hparams}
    resumed, whole = resumed_and_whole(flags, lambda flags: algoperf.run(**flags))
    assert final_arrays(resumed) == final_arrays(whole)
    assert curve(resumed) == curve(whole) and len(curve(whole)) == 4
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []


@both_frameworks
@pytest.mark.parametrize(
    ("name", "hparams"),
    [("sam", "lr=0.05,average_decay=0.8,grad_clip=0.5"), ("schedule_free_adamw", "lr=0.05")],
)
@pytest.mark.slow
def test_two_ranks_train_as_one_and_resume_exactly(flags, framework, name, hparams):
    def run(flags):
        finished = runner(flags | {"micro_batches": 2}, ranks=2)
        assert finished.returncode == 0, finished.stderr

    flags |= {"framework": framework, "optimizer": name, "hparams": hparams}
    resumed, whole = resumed_and_whole(flags, run)
    assert final_arrays(resumed) == final_arrays(whole)
    (alone,) = algoperf.run(**flags)
    assert curve(whole) == [pytest.approx(row, rel=1e-5) for row in curve(alone.folder)]


@pytest.mark.parametrize("name", ["Prodigy", "SOAP", "Ranger", "ScheduleFreeAdamW"])
def test_optimizers_from_another_package_learn_and_resume_exactly(flags, name):
    flags |= {"optimizer": f"pytorch_optimizer.{name}"}
    if name == "Ranger":  # By default, the package's first five steps go uphill.
        flags["hparams"] = "degenerated_to_sgd=true"
    resumed, whole = resumed_and_whole(flags, lambda flags: algoperf.run(**flags))
    assert final_arrays(resumed) == final_arrays(whole)
    assert curve(whole)[-1]["train/loss"] < curve(whole)[0]["train/loss"]
