"""The baseline that sets the mini targets. test_baselines.py has its update rule."""

import inspect

import jax
from support import ROOT, both_frameworks, final_arrays, read_json

import algoperf
from algoperf.algorithms.recipe import Recipe
from algoperf.loader.sources import resolve


@both_frameworks
def test_self_tuning_uses_the_last_published_point(framework):
    last = read_json(ROOT / "submissions/nadamw/tuning_search_space.json")[-1]
    wrapped = resolve("nadamw", framework).load().wrapped
    recipe, arguments = wrapped.configure(last)
    defaults = inspect.signature(wrapped.factory_at({}).make).parameters
    assert arguments == {name: defaults[name].default for name in arguments}
    assert sorted(arguments) == ["beta1", "beta2", "learning_rate", "weight_decay"]
    assert wrapped.configure({})[0] == recipe == Recipe(warmup_factor=0.02, dropout_rate=0.1)


def test_the_mini_scale_tries_the_same_points_from_the_last_one_back(flags):
    points = read_json(ROOT / "submissions/nadamw/tuning_search_space.json")
    assert read_json(ROOT / "submissions/nadamw/tuning_search_space_mini.json") == points[::-1]
    for scale, first in (("smoke", points[0]), ("mini", points[-1])):
        chosen = {"scale": scale, "experiment_name": scale, "max_global_steps": 1}
        assert algoperf.run(**flags | chosen)[0].hyperparameters == first


def test_the_jax_step_compiles_once_across_evals_and_a_resume(flags, caplog):
    flags |= {"framework": "jax"}
    with jax.log_compiles():
        algoperf.run(**flags, max_global_steps=6)
        algoperf.run(**flags, resume_last_run=True)
    assert sum(message.startswith("Compiling jit(train_step)") for message in caplog.messages) == 2


def test_the_way_that_jax_batches_are_placed_changes_nothing(flags, caplog, monkeypatch):
    flags |= {"framework": "jax"}
    (usual,) = algoperf.run(**flags | {"experiment_name": "usual"})
    monkeypatch.setattr("algoperf.engines.jax.engine._Placer._SLOW_SEC", 0)
    with jax.log_compiles():
        (switched,) = algoperf.run(**flags)
    assert final_arrays(switched.folder) == final_arrays(usual.folder)
    assert caplog.text.count("Compiling jit(train_step)") == 1
