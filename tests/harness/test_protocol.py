"""What a submission is given, and what becomes of what it does."""

import builtins

import jax
import numpy as np
import pytest
from support import both_frameworks, eval_rows, read_json, without_times

import algoperf
from algoperf import InputError, jax_sharding_utils, random_utils, spec
from algoperf.harness.trial.evaluation import Evaluator
from algoperf.profiler import PassThroughProfiler, Profiler


def test_enums_keep_their_numbers():
    assert [member.value for member in spec.ParameterType] == list(range(15))
    assert (spec.ParameterType(7).name, spec.ParameterType(14).name) == (
        "EMBEDDING",
        "ATTENTION_BIAS",
    )
    assert (spec.LossType.CTC_LOSS.value, spec.ForwardPassMode.EVAL.value) == (3, 1)


@both_frameworks
def test_arguments(own, space, seen, framework):
    flags = own(
        select="seen.append(rng)",
        update="seen.append(dict(locals(), eval_results=list(eval_results)))",
    )
    algoperf.run(**flags | space([{"rate": 0.5, "mode": "x"}]) | {"framework": framework})
    keys, calls = [*seen[::2], *(call["rng"] for call in seen[1::2])], seen[1::2]
    call = calls[5]
    assert [call["global_step"] for call in calls] == list(range(12))
    assert call["hyperparameters"]._asdict() == {"rate": 0.5, "mode": "x"}
    assert not hasattr(call["hyperparameters"], "momentum")
    assert [(step, row["global_step"]) for step, row in call["eval_results"]] == [(1, 1), (4, 4)]
    assert call["loss_type"] is spec.LossType.SOFTMAX_CROSS_ENTROPY
    assert call["current_params_types"] == call["workload"].model_params_types
    assert isinstance(call["workload"], spec.Workload) and call["model_state"] is None
    assert len({tuple(np.asarray(key)) for key in keys}) == 24
    layout = {name: (tuple(x.shape), str(x.dtype)) for name, x in call["batch"].items()}
    if framework == "jax":
        assert isinstance(keys[0], jax.Array) and (keys[0].shape, keys[0].dtype) == (
            (2,),
            np.uint32,
        )
        assert layout == {"inputs": ((8, 28, 28, 1), "float32"), "targets": ((8,), "int32")}
        assert call["batch"]["inputs"].sharding == jax_sharding_utils.get_batch_dim_sharding()
        kernel = call["current_param_container"]["Dense_0"]["kernel"]
        assert kernel.sharding == jax_sharding_utils.get_replicate_sharding()
    else:
        assert type(keys[0]) is np.ndarray and (keys[0].shape, keys[0].dtype) == ((2,), np.int32)
        assert layout == {
            "inputs": ((8, 1, 28, 28), "torch.float32"),
            "targets": ((8,), "torch.int64"),
            "weights": ((8,), "torch.bool"),
        }


def test_self_tuning_has_no_hyperparameters(own, seen):
    (result,) = algoperf.run(**own(init="seen.append(hyperparameters)"))
    assert seen == [None]
    assert not (result.folder / "hparams.json").exists()


def test_what_prepare_for_eval_returns_is_evaluated_and_kept(own, seen):
    flags = own(
        prepare="""
            optimizer_state = {"prepared": global_step}
            current_param_container = jax.tree.map(lambda x: 0 * x, current_param_container)
        """,
        update="seen.append(optimizer_state.get('prepared'))",
        top="import jax",
    )
    (result,) = algoperf.run(**flags | {"framework": "jax", "max_global_steps": 6})
    assert seen == [None, 1, 1, 1, 4, 4]
    assert eval_rows(result.folder)[0]["test/loss"] == pytest.approx(np.log(10))


def test_training_complete_error_ends_with_an_eval(own):
    (result,) = algoperf.run(**own(update="if global_step == 5: raise spec.TrainingCompleteError"))
    assert result.outcome == "training_complete"
    assert [row["global_step"] for row in eval_rows(result.folder)] == [1, 4, 6]


@pytest.mark.parametrize(
    ("batch_size", "ruleset", "steps"),
    [
        (16, "external", [1, 4, 8, 12]),
        (48, "external", [1, 2, 3, 4]),
        (28, "self", [1, 3, 5, 7, 10]),
    ],
)
def test_the_mini_budget_and_its_evals_go_by_examples(own, space, batch_size, ruleset, steps):
    config = ["batch_size=8", "step_hint=12", "eval_period_steps=4"]
    flags = own(batch_size=batch_size) | {"scale": "mini", "config": config}
    (result,) = algoperf.run(**flags | (space([{}]) if ruleset == "external" else {}))
    rows = eval_rows(result.folder)
    assert [row["global_step"] for row in rows] == steps
    assert rows[-1]["examples"] == steps[-1] * batch_size // 2


def test_a_hang_is_stopped(own, capsys):
    flags = own(top="import threading", update="threading.Event().wait()")
    (result,) = algoperf.run(**flags, config=["timeout_sec=1"])
    assert result.outcome == "failed"
    assert "seems to hang" in capsys.readouterr().err


RECORD_START = """
    leaves = model_params.values() if isinstance(model_params, dict) else model_params.parameters()
    first = next(iter(leaves))
    seen.append(np.array(first["kernel"] if isinstance(first, dict) else first.detach().numpy()))
"""


@pytest.mark.parametrize(
    ("framework", "seeds"), [("pytorch", (-1, 1, 2**64, None, None)), ("jax", (-(10**30),))]
)
def test_fault_3_seeds(own, space, seen, framework, seeds):
    def start(seed, trials=1, extra=""):
        """Each trial's first weights and first batch."""
        seen.clear()
        flags = own(
            top="import numpy as np, torch\n" + extra,
            init=RECORD_START,
            update="seen.append(np.asarray(batch['inputs']))",
        )
        flags |= space([{}] * trials) | {"framework": framework, "rng_seed": seed}
        results = algoperf.run(**flags, max_global_steps=1, overwrite=True, skip_evals=True)
        logged = [read_json(result.folder / "meta_data_0.json")["rng_seed"] for result in results]
        return logged, [array.tobytes() for array in seen]

    logged, first = start(0, trials=2)
    assert len(set(first)) == 4
    assert start(0, extra="torch.rand(3); np.random.rand(3)")[1] == first[:2]
    assert start(logged[1])[1] == first[2:]
    others = [start(seed)[1] for seed in seeds]
    assert len({array for arrays in [first, *others] for array in arrays}) == 4 + 2 * len(seeds)


def test_both_frameworks_and_any_workers_see_the_same_batches(own, seen):
    flags = own(update="seen.append(__import__('numpy').asarray(batch['inputs']).tobytes())")
    for framework, workers in [("pytorch", 0), ("jax", 0), ("pytorch", 3)]:
        settings = flags | {"framework": framework, "config": f"data.workers={workers}"}
        algoperf.run(**settings, overwrite=True, skip_evals=True)
    assert len(set(seen)) == 18
    assert seen[:18] == seen[18:36] == seen[36:]


@both_frameworks
def test_fault_12_evals_do_not_depend_on_batch_size_or_workers(own, framework):
    def evaluate(batch_size, workers):
        flags = own(top=f"get_eval_batch_size = lambda name: {batch_size}")
        flags |= {"framework": framework, "pytorch_eval_num_workers": workers}
        (result,) = algoperf.run(
            **flags, config="eval_batch_size=99", overwrite=True, max_global_steps=1
        )
        return without_times(eval_rows(result.folder))[0]

    whole = evaluate(64, 0)
    assert (whole["validation/num_examples"], whole["test/num_examples"]) == (40, 30)
    assert evaluate(7, 0) == pytest.approx(whole, rel=1e-6)
    assert evaluate(1, 3) == pytest.approx(whole, rel=1e-6)


@both_frameworks
def test_fault_8_a_diverged_trial_stops_and_the_next_runs(flags, space, framework):
    points = space([{"learning_rate": 1e30}, {"learning_rate": 1e-3}])
    diverged, sound = algoperf.run(**flags | points | {"framework": framework})
    assert (diverged.outcome, diverged.global_step) == ("diverged", 4)
    assert read_json(diverged.folder / "result.json")["outcome"] == "diverged"
    assert (sound.outcome, sound.global_step) == ("budget_spent", 12)


def test_fault_8_an_error_in_an_eval_fails_the_trial(flags, monkeypatch):
    monkeypatch.setattr(Evaluator, "evaluate", lambda *_: 1 / 0)
    (result,) = algoperf.run(**flags)
    assert (result.outcome, result.global_step) == ("failed", 1)
    assert "ZeroDivisionError" in result.error


@both_frameworks
def test_fault_13_a_trial_passes_on_neither_memory_nor_failure(
    own, space, seen, framework, monkeypatch
):
    function = jax.jit(lambda _: 0, static_argnums=0)
    monkeypatch.setattr(builtins, "LIBRARY_FUNCTION", function, raising=False)
    flags = own(
        top="import weakref, jax\nclass Held: pass\nGLOBAL = Held()",
        init="""
            assert all(reference() is None for reference in seen)
            held = optimizer_state["held"] = Held()
            if isinstance(model_params, dict):
                LIBRARY_FUNCTION(held)  # Its cache now holds the argument.
            weights = jax.tree.leaves(model_params)[0]
            seen.extend(map(weakref.ref, [held, GLOBAL, workload, weights]))
        """,
        update="assert not hyperparameters.fails",
    )
    points = space([{"fails": False}, {"fails": True}, {"fails": False}])
    results = algoperf.run(**flags | points | {"framework": framework})
    assert [result.outcome for result in results] == ["budget_spent", "failed", "budget_spent"]
    assert len(seen) == 12


def test_the_harness_keeps_no_old_jax_parameters(own, seen):
    flags = own(
        top="import weakref, jax",
        update="""
            if global_step > 0:
                assert seen[-1]() is None
            seen.append(weakref.ref(current_param_container["Dense_0"]["bias"]))
            current_param_container = jax.tree.map(lambda x: x + 1, current_param_container)
        """,
    )
    (result,) = algoperf.run(**flags | {"framework": "jax"})
    assert result.outcome == "budget_spent"


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ("del data_selection", r"lacks the function data_selection\(workload, input_queue"),
        ("def update_params(workload, params): pass", "update_params cannot be called"),
        ("def get_batch_size(name): return 1.5", "whole number above 0, not 1.5"),
        ("def get_batch_size(name): return None", "whole number above 0, not None"),
        ("def get_batch_size(name): raise ValueError", "no answer for mnist"),
    ],
)
def test_a_faulty_submission_is_refused_before_anything_is_written(own, top, message):
    flags = own(top=top)
    with pytest.raises(InputError, match=message):
        algoperf.run(**flags)
    assert not flags["experiment_dir"].exists()


@pytest.mark.parametrize("form", ["{tmp}/mine.py", "./../mine.py", "../mine.py", "../b/../mine.py"])
def test_fault_10_any_path_to_a_submission(own, tmp_path, monkeypatch, form):
    flags = own() | {"submission_path": form.format(tmp=tmp_path), "experiment_name": None}
    (tmp_path / "b").mkdir()
    monkeypatch.chdir(tmp_path / "b")
    (result,) = algoperf.run(**flags)
    assert result.folder == tmp_path / "experiments/mine/mnist_pytorch/trial_1"


@both_frameworks
def test_random_utils_follow_the_framework(framework):
    algoperf.load_workload("mnist", framework)
    key = random_utils.PRNGKey(7)
    derived = [
        *random_utils.split(key, 3),
        random_utils.fold_in(key, 0),
        random_utils.fold_in(key, 9),
    ]
    if framework == "jax":
        np.testing.assert_array_equal(key, jax.random.PRNGKey(7))
        np.testing.assert_array_equal(derived[4], jax.random.fold_in(key, 9))
    else:
        assert {(each.shape, each.dtype.name) for each in [key, *derived]} == {((2,), "int32")}
        assert len({tuple(each) for each in [key, *derived]}) == 6
        np.testing.assert_array_equal(random_utils.split(key, 3), derived[:3])
    assert random_utils.PRNGKey(-(10**30)).shape == (2,)


def test_profilers():
    profiler, silent = Profiler(), PassThroughProfiler()
    for each in (profiler, silent, profiler):
        with each.profile("step"):
            each.set_local_rank(3)
    assert profiler.summary().splitlines()[1].split()[:2] == ["step", "2"]
    assert (profiler.local_rank, silent.summary()) == (3, "")
    with pytest.raises(ValueError, match="has not been started"):
        profiler.stop("step")
