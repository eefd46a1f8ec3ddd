"""Optimizers with no submission file, or with ten lines of one."""

import math
import textwrap

import jax
import numpy as np
import optax
import pytest
import torch
from support import (
    as_flags,
    both_frameworks,
    eval_rows,
    final_arrays,
    python,
    read_json,
    runner,
    without_times,
)
from toy_workloads import Loop, Quadratic, assert_close, draw, laid_out, quadratic_path

import algoperf
from algoperf import InputError, jax_sharding_utils, spec
from algoperf.algorithms import parameters
from algoperf.algorithms.factories import Factory
from algoperf.algorithms.recipe import Recipe
from algoperf.cli.main import main
from algoperf.definitions import load_definition
from algoperf.harness import sources
from algoperf.harness.search_space import read_point

START, *TARGETS = (draw(np.random.default_rng(seed)) for seed in range(6))
SGD = {"pytorch": "torch.optim.SGD", "jax": "optax.sgd"}
PLAIN = {"schedule": "constant", "warmup_factor": 0}


@pytest.fixture
def mine(tmp_path):
    def make(text, name="mine.py"):
        header = "from algoperf.algorithms import jax_submission, pytorch_submission\n"
        (tmp_path / name).write_text(header + textwrap.dedent(text))
        return tmp_path / name

    return make


def curve(folder):
    return without_times(eval_rows(folder))


@pytest.mark.parametrize(
    ("name", "framework"), [("torch.optim.AdamW", "pytorch"), ("optax.lion", "jax")]
)
def test_no_file_and_no_hyperparameters(flags, name, framework):
    flags |= {"framework": None, "experiment_name": None, "num_tuning_trials": 3}
    assert main(["run", *as_flags(flags), f"--optimizer={name}"]) == 0
    trials = sorted((flags["experiment_dir"] / name / f"mnist_{framework}").glob("trial_*"))
    rates = [read_json(trial / "hparams.json")["learning_rate"] for trial in trials]
    assert rates == pytest.approx([1e-3, 1e-3 * 10**0.5, 1e-3 / 10**0.5])
    drops = [curve(trial)[0]["train/loss"] - curve(trial)[-1]["train/loss"] for trial in trials]
    assert drops[1] > drops[0] > drops[2] > 0


def test_the_search_is_around_the_optimizers_own_default_and_repeats_no_rate(flags):
    flags |= {"optimizer": "torch.optim.Adagrad", "hparams": "eps=1e-6", "num_tuning_trials": 20}
    results = algoperf.run(**flags, max_global_steps=1, skip_evals=True, save_checkpoints=False)
    rates = [result.hyperparameters["learning_rate"] for result in results]
    assert (rates[0], min(rates), max(rates)) == pytest.approx((1e-2, 1e-4, 1))
    assert len(set(rates)) == 20 and results[7].hyperparameters["eps"] == 1e-6


def test_hparams_lie_over_a_search_space_and_replace_a_bundled_one(flags, space):
    flags |= {"submission_path": "lion", "hparams": {"beta2": 0.5}, "max_global_steps": 1}
    assert algoperf.run(**flags)[0].hyperparameters == {"learning_rate": 2e-4, "beta2": 0.5}
    ranges = {"lr": {"min": 1, "max": 2, "scaling": "log"}, "beta2": {"feasible_points": [0.9]}}
    (result,) = algoperf.run(**flags | space(ranges, 1), overwrite=True)
    assert result.hyperparameters["beta2"] == 0.5 and 1 < result.hyperparameters["lr"] < 2


def test_hparams_reach_a_submission_of_functions(own, seen):
    flags = own(init="seen.append(hyperparameters._asdict())") | {"tuning_ruleset": "external"}
    algoperf.run(**flags, hparams="rate=1e-3,mode=fast", max_global_steps=1)
    assert seen == [{"rate": 1e-3, "mode": "fast"}]


@pytest.mark.parametrize(
    "text",
    [
        "lr=1e-3,betas=(0.9,0.99),amsgrad=true,mode=fast,steps=3,clip=None",
        " lr = .001; betas=[0.9, 0.99,]  amsgrad=True, mode='fast', steps=3, clip=null,",
        '{"lr": "1e-3", "betas": [0.9, 0.99], "amsgrad": true, "mode": "fast", "steps": 3, '
        '"clip": null}',
    ],
)
def test_forms_of_hparams(text, tmp_path):
    point = read_point(text)
    assert point == {"lr": 1e-3, "betas": [0.9, 0.99], "amsgrad": True} | {
        "mode": "fast",
        "steps": 3,
        "clip": None,
    }
    assert type(point["steps"]) is int
    if text.startswith("{"):
        (path := tmp_path / "a=b.json").write_bytes(text.encode("utf-16"))
        assert read_point(str(path)) == point


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--hparams=lr=0,001", "lr is '0,001'"),
        ("--hparams=betas=0.9,0.99", "a list in brackets"),
        ("--hparams=lr=", "lr is ''"),
        ("--hparams=lr=nan", "lr is 'nan'"),
        ("--hparams=0.001", "neither a file nor name=value"),
        ("--hparams=absent.json", "Cannot read absent.json"),
        ("--hparams=lr=1,lr=2", "'lr' appears twice"),
        ("--hparams=lr=1,learning_rate=2", "both set lr of AdamW"),
        ("--hparams=betas=(0.9,0.9),beta2=0.5", "both set betas"),
        ("--hparams=weight_dacay=1", "mean 'weight_decay'? AdamW takes: amsgrad, beta1, beta2,"),
        ("--hparams=rho=1", "The training step takes: average_decay, batch_norm_batches"),
        ("--hparams=schedule=cosin", "Did you mean 'cosine'"),
        ("--hparams=warmup_factor=100", "warmup_factor must be a number from 0 to 1, not 100"),
        ("--hparams=lr=1 --tuning_ruleset=self", "takes no --hparams"),
        ("--optimizer=torch.optim.adamW", "Did you mean 'AdamW'"),
        ("--optimizer=torch.optimm.AdamW", "Cannot import torch.optimm.AdamW"),
        ("--optimizer=absent_package.Thing", "absent_package is not installed"),
        ("--optimizer=absent.py:Thing", "absent.py is not a file"),
        ("--optimizer=torch.pi", "Expected a class or function"),
        ("--optimizer=optax.lion", "Use --framework=jax"),
        ("--optimizer=shampo", "Did you mean 'shampoo'"),
        ("--submission_path=muon", "either --optimizer or --submission_path"),
        ("--micro_batches=3", "does not divide the 8 examples"),
        ("--optimizer=template --micro_batches=2", "has an update_params of its own"),
        ("--pmap", "--pmap is for --framework=jax"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(flags, capsys, extra, message):
    assert main(["run", *as_flags(flags), "--optimizer=torch.optim.AdamW", *extra.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not flags["experiment_dir"].exists()


def test_a_value_anywhere_in_the_search_space_is_checked(flags, space):
    ranges = {"label_smoothing": {"min": 0, "max": 1.5, "scaling": "linear"}}
    with pytest.raises(InputError, match=r"space\.json: label_smoothing must be"):
        algoperf.run(**flags | space(ranges))


def test_names_are_matched_to_any_signature():
    class Subclass(torch.optim.SGD):
        def __init__(self, params, extra=1, **others): ...

    point = {"learning_rate": 2, "one_minus_beta1": 0.25}
    for make, positional, expected in [
        (torch.optim.Adam, 1, {"lr": 2, "betas": (0.75, 0.999)}),
        (Subclass, 1, {"lr": 2, "momentum": 0.75}),
        (lambda learning_rate, b1=0: None, 0, {"learning_rate": 2, "b1": 0.75}),
    ]:
        assert Factory(make, positional).match({"lr": 5, "beta1": 0}, point)[1] == expected
    with pytest.raises(InputError, match="Unknown hyperparameter 'typo'"):
        Factory(Subclass, 1).match({"typo": 1})
    with pytest.raises(InputError, match="needs the argument 'rho'"):
        Factory(lambda rho: None, 0).match({})
    both = {"warmup_factor": 0.5, "grad_clip": 1}
    own = Factory(lambda warmup_factor=0, grad_clip=0: None, 0)
    assert own.match(both) == (Recipe(warmup_factor=0), both)


@pytest.mark.parametrize("form", ["{tmp}/rules.py:Descent", "rules.Descent", "rules:Descent"])
def test_an_optimizer_in_a_file_of_ones_own(flags, tmp_path, monkeypatch, form):
    (tmp_path / "rules.py").write_text("import torch\nclass Descent(torch.optim.SGD): pass")
    monkeypatch.chdir(tmp_path)
    (result,) = algoperf.run(**flags, optimizer=form.format(tmp=tmp_path))
    assert (result.outcome, result.provenance["submission"]) == ("budget_spent", "rules.Descent")


def test_resolving_a_name_imports_no_framework(mine):
    script = """
        import sys
        from algoperf.harness import sources
        for name in sys.argv[1:]:
            frameworks = sources.frameworks_of(name)
            source = sources.resolve(name, frameworks[0])
            print(source.name, *frameworks, bool(source.search_space), len(source.sha256))
        assert not {"torch", "jax", "optax"} & sys.modules.keys()
    """
    path = mine("submission = jax_submission(None)")
    names = ["muon", "torch.optim.SGD", "optax.lion", "schedulefree.AdamWScheduleFree", path]
    finished = python("-c", textwrap.dedent(script), *names)
    assert finished.stdout.splitlines() == [
        "muon pytorch jax True 64",
        "torch.optim.SGD pytorch False 64",
        "optax.lion jax False 64",
        "schedulefree.AdamWScheduleFree pytorch False 64",
        "mine jax False 64",
    ]
    assert finished.returncode == 0, finished.stderr


def test_batch_sizes_are_the_baselines_unless_given(mine):
    def sizes(rest):
        path = mine(f"import torch\nsubmission = pytorch_submission(torch.optim.SGD{rest}")
        submission = sources.resolve(str(path), "pytorch").load()
        names = ("wmt", "wmt_post_ln", "imagenet_resnet", "imagenet_resnet_silu")
        return [submission.asked_batch_size(load_definition(name)) for name in names]

    assert sizes(")") == [128, 128, 1024, 512]
    assert sizes(", batch_sizes={'wmt': 64})") == [64, 64, 1024, 512]
    assert sizes(")\ndef get_batch_size(name): return 32") == [32] * 4
    with pytest.raises(InputError, match="Did you mean 'wmt'"):
        sizes(", batch_sizes={'wtm': 64})")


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
    expected = {
        name: w + (0.5 if name == "bias" else 0.25) * (TARGETS[1][name] - w)
        for name, w in START.items()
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
    pytest.importorskip("pytorch_optimizer")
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
def test_a_resume_is_exact(flags, caplog, framework, name, hparams):
    flags |= {"framework": framework, "optimizer": name, "hparams": hparams}
    resumed, whole = resumed_and_whole(flags, lambda flags: algoperf.run(**flags))
    assert final_arrays(resumed) == final_arrays(whole)
    assert curve(resumed) == curve(whole) and len(curve(whole)) == 4
    assert "checkpoint" not in caplog.text


@both_frameworks
@pytest.mark.parametrize(
    ("name", "hparams"),
    [
        ("sam", "lr=0.05,average_decay=0.8,grad_clip=0.5"),
        pytest.param("schedule_free_adamw", "lr=0.05", marks=pytest.mark.slow),
    ],
)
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
    pytest.importorskip("pytorch_optimizer")
    flags |= {"optimizer": f"pytorch_optimizer.{name}"}
    resumed, whole = resumed_and_whole(flags, lambda flags: algoperf.run(**flags))
    assert final_arrays(resumed) == final_arrays(whole)
    assert curve(whole)[-1]["train/loss"] < curve(whole)[0]["train/loss"]


def test_list_names_workloads_variants_and_algorithms(capsys):
    assert main(["list"]) == 0
    words = capsys.readouterr().out.split()
    assert {"mnist", "wmt", "_post_ln", *sources.bundled_names()} <= set(words)
