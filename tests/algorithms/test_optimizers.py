"""Optimizers with no submission file, or with ten lines of one."""

import textwrap

import pytest
import torch
from support import (
    ROOT,
    as_flags,
    curve,
    python,
    read_json,
)

import algoperf
from algoperf import InputError
from algoperf.algorithms.factories import Factory
from algoperf.algorithms.recipe import Recipe
from algoperf.cli.main import main
from algoperf.definitions import load_definition
from algoperf.loader import sources
from algoperf.tuning.search_space import read_point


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


@pytest.mark.parametrize(
    ("fixed", "replaced"),
    [
        ({"weight_decay": 0.5}, ()),
        ({"lr": 0.01}, ("learning_rate",)),
        ({"beta1": 0.5, "grad_clip": 1}, ("one_minus_beta1",)),
    ],
)
def test_hparams_keep_the_rest_of_a_bundled_search_space(flags, fixed, replaced):
    points = read_json(ROOT / "submissions/nadamw/tuning_search_space.json")[:2]
    results = algoperf.run(**flags, hparams=fixed, num_tuning_trials=2, max_global_steps=1)
    kept = [{k: v for k, v in point.items() if k not in replaced} for point in points]
    assert [result.hyperparameters for result in results] == [point | fixed for point in kept]


def test_a_name_that_a_submission_of_functions_ignores_is_refused(flags):
    with pytest.raises(InputError, match=r"never reads lr\. .*learning_rate"):
        algoperf.run(**flags, submission_path="template", hparams="lr=1,beta2=0.5")
    (result,) = algoperf.run(**flags, submission_path="template", hparams="beta2=0.5")
    assert result.error is None and result.hyperparameters["beta2"] == 0.5


def test_hparams_with_no_search_space_and_with_ones_own(flags, space):
    flags |= {"submission_path": "lion", "hparams": {"beta2": 0.5}, "max_global_steps": 1}
    (result,) = algoperf.run(**flags, tuning_search_space="none")
    assert result.hyperparameters == {"learning_rate": 2e-4, "beta2": 0.5}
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
        (path := tmp_path / "a=b.json").write_bytes(text.encode("utf-8-sig"))
        assert read_point(str(path)) == point


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--hparams=lr=0,001", "lr is '0,001'"),
        ("--hparams=betas=0.9,0.99", "a list in brackets"),
        ("--hparams=lr=", "lr is ''"),
        ("--hparams=lr=nan", "lr is 'nan'"),
        ("--hparams=lr=fast", "lr must be a number, not 'fast'"),
        ("--hparams=0.001", "neither a file nor name=value"),
        ("--hparams=absent.json", "Cannot read absent.json"),
        ("--hparams=lr=1,lr=2", "'lr' appears twice"),
        ("--hparams=lr=1,learning_rate=2", "both set lr of AdamW"),
        ("--hparams=betas=(0.9,0.9),beta2=0.5", "both set betas"),
        ("--hparams=weight_dacay=1", "mean 'weight_decay'? AdamW takes: amsgrad, beta1, beta2,"),
        ("--hparams=rho=1", "The training step takes: adamw_lr, average_decay, batch_norm_batches"),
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
        from algoperf.loader import sources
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


def test_batch_sizes_are_the_baselines_unless_given(mine, caplog):
    def sizes(rest):
        path = mine(f"import torch\nsubmission = pytorch_submission(torch.optim.SGD{rest}")
        submission = sources.resolve(str(path), "pytorch").load()
        names = ("wmt", "wmt_post_ln", "imagenet_resnet", "imagenet_resnet_silu")
        return [submission.asked_batch_size(load_definition(name)) for name in names]

    assert sizes(")") == [128, 128, 1024, 512]
    assert sizes(", batch_sizes={'wmt': 64})") == [64, 64, 1024, 512]
    assert sizes(")\ndef get_batch_size(name): return 32") == [32] * 4
    assert sizes(", batch_sizes={'spirals': 64})")[0] == 128 and not caplog.text
    with pytest.raises(InputError, match=r"'wtm', which is no bundled workload.* 'wmt'"):
        sizes(", batch_sizes={'wtm': 64})")
