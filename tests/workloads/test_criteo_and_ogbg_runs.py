"""Whole runs on clicks and on molecules."""

import math

import pytest
from support import eval_rows, runner, shared

import algoperf
from algoperf.cli.main import main
from algoperf.engines import inspection
from algoperf.harness.trial.evaluation import Evaluator

both_workloads = pytest.mark.parametrize("workload", ["criteo1tb", "ogbg"])
each_framework = pytest.mark.parametrize(
    "framework", ["pytorch", pytest.param("jax", marks=pytest.mark.slow)]
)


@each_framework
@pytest.mark.parametrize(
    ("workload", "name", "sample", "examples"),
    [("criteo1tb_test", "criteo1tb", "criteo", 187), ("ogbg", "ogbg", "ogbg/pcba", 20)],
)
def test_a_sample_trains_the_full_model(
    flags, tmp_path, framework, workload, name, sample, examples
):
    places = [f"--archives={shared(f'samples/{sample}')}", f"--data_dir={tmp_path}"]
    assert main(["data", "prepare", name, *places]) == 0
    flags |= {"framework": framework, "workload": workload, "scale": "full", "data_dir": tmp_path}
    # Half of the made-up labels are 1, so chance alone beats OGBG's target.
    unbeatable = f"validation_target_value={int(name == 'ogbg')}"
    (result,) = algoperf.run(
        **flags,
        config=["baseline_batch_size=16", "num_eval_train_examples=16", "step_hint=5", unbeatable],
        max_global_steps=3,
        save_checkpoints=False,
    )
    assert (result.error, result.global_step) == (None, 3)
    assert "fewer examples than the definition states" in result.provenance["unofficial_because"]
    first, *_, last = eval_rows(result.folder)
    assert last["validation/num_examples"] == examples
    assert math.isfinite(last["test/loss"]) and last["test/loss"] != first["test/loss"]


@both_workloads
def test_autocast_trains_much_as_fp32_does(flags, workload):
    flags |= {"workload": workload, "save_checkpoints": False}
    results = (
        algoperf.run(**flags | {"experiment_name": p}, precision=p) for p in ("fp32", "bf16")
    )
    exact, half = (eval_rows(result.folder)[-1]["validation/loss"] for (result,) in results)
    assert half != exact and half == pytest.approx(exact, rel=0.02)


@both_workloads
@pytest.mark.slow_cases("ogbg")
def test_jax_compiles_nothing_after_the_first_step_and_eval(flags, workload, monkeypatch):
    compilations, counts, evaluate = inspection.jax_counter(), [], Evaluator.evaluate
    before = compilations()

    def counted(*arguments):
        metrics = evaluate(*arguments)
        counts.append(compilations() - before)
        return metrics

    monkeypatch.setattr(Evaluator, "evaluate", counted)
    algoperf.run(**flags | {"framework": "jax", "workload": workload}, save_checkpoints=False)
    assert counts[0] > 0 and counts == [counts[0]] * 4


@pytest.mark.slow
@both_workloads
def test_two_jax_processes_train_as_one_with_two_devices(flags, workload):
    def metrics(name, **options):
        changes = {"framework": "jax", "workload": workload, "experiment_name": name}
        finished = runner(flags | changes, **options)
        assert finished.returncode == 0, finished.stderr
        last = eval_rows(flags["experiment_dir"] / name / f"{workload}_jax" / "trial_1")[-1]
        return {key: value for key, value in last.items() if "/" in key}

    one = metrics("one", env={"JAX_NUM_CPU_DEVICES": "2"})
    assert metrics("two", ranks=2) == pytest.approx(one, rel=1e-4)
