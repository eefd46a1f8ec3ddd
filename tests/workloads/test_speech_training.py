"""The speech workloads learn, from real recordings and through the real runner."""

import shutil

import jax
import pytest
from speech_support import CONFORMER, MODELS, both_models
from support import (
    DATA_DIR,
    FRAMEWORKS,
    TUNED_RATES,
    both_frameworks,
    eval_rows,
    read_json,
    runner,
    shared,
)

import algoperf
from algoperf.cli.main import main


def as_config(overrides):
    return [f"{field}={value}" for field, value in overrides.items()]


@pytest.fixture(scope="module")
def six_utterances(tmp_path_factory):
    """A data folder, in which each split holds them all."""
    raw, data_dir = tmp_path_factory.mktemp("raw"), tmp_path_factory.mktemp("data")
    for subset in ("train-clean-100", "dev-clean", "test-clean"):
        for path in shared("samples/librispeech/LibriSpeech").glob("*/*/*/*"):
            (chapter := raw.joinpath(subset, *path.parts[-3:-1])).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, chapter / path.name)
    folders = f"--archives={raw}", f"--data_dir={data_dir}"
    assert main(["data", "prepare", "librispeech", *folders]) == 0
    return data_dir


@pytest.mark.slow
def test_a_small_model_learns_six_utterances_by_heart(flags, six_utterances):
    steps = 400
    overrides = {
        "model.width": 32,
        "model.blocks": 1,
        "model.heads": 2,
        "model.classes": 128,
        "model.use_specaug": False,
        "model.batch_norm_momentum": 0.1,
        "data.input_length": 190_000,
        "baseline_batch_size": 6,
        "eval_batch_size": 6,
        "step_hint": steps,
    }
    flags |= {"workload": CONFORMER, "scale": "full", "data_dir": six_utterances}
    (result,) = algoperf.run(
        **flags,
        config=as_config(overrides),
        hparams={"learning_rate": 0.01, "one_minus_beta1": 0.1, "beta2": 0.95},
        max_global_steps=steps,
    )
    first, *_, last = eval_rows(result.folder)
    assert first["validation/plain_wer"] > 0.9 and last["validation/num_examples"] == 6
    assert last["validation/plain_wer"] == last["validation/wer"] == 0


@pytest.mark.slow
@both_models
@both_frameworks
def test_a_full_size_model_takes_steps_on_real_speech(flags, six_utterances, name, framework):
    overrides = {"baseline_batch_size": 1, "eval_batch_size": 1, "num_validation_examples": 1}
    flags |= {"workload": name, "framework": framework, "scale": "full", "data_dir": six_utterances}
    (result,) = algoperf.run(
        **flags,
        config=as_config(overrides),
        # With no warm-up, only a small step is sure to go downhill.
        hparams={"learning_rate": 1e-5, "warmup_factor": 0.0, "dropout_rate": 0.1},
        max_global_steps=2,
        eval_splits="validation",
        save_checkpoints=False,
    )
    assert result.error is None
    first, second = (row["validation/ctc_loss"] for row in eval_rows(result.folder))
    assert 0 < second < first


@pytest.mark.parametrize(
    ("name", "framework", "ranks"),
    [
        case
        for name in MODELS
        for case in [*((name, framework, 1) for framework in FRAMEWORKS), (name, "pytorch", 2)]
    ],
)
@pytest.mark.slow
def test_the_tuned_baseline_reaches_the_mini_target(flags, name, framework, ranks):
    flags |= {"workload": name, "framework": framework, "scale": "mini", "data_dir": DATA_DIR}
    flags["hparams"] = f"learning_rate={TUNED_RATES[name]},dropout_rate=0.0"
    finished = runner(flags, ranks=ranks)
    assert finished.returncode == 0, finished.stderr
    (folder,) = flags["experiment_dir"].glob("*/*/trial_1")
    assert read_json(folder / "result.json")["outcome"] == "target_reached"
    assert read_json(folder / "meta_data_0.json")["world_size"] == ranks


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_jax_compiles_one_training_step_and_one_eval(flags, name, caplog):
    with jax.log_compiles():
        (result,) = algoperf.run(**flags | {"workload": name, "framework": "jax"})
    assert (result.error, result.global_step) == (None, 6)
    for function in ("train_step", "eval_outputs"):
        assert sum(each.startswith(f"Compiling jit({function})") for each in caplog.messages) == 1


@pytest.mark.slow
@both_models
def test_jax_normalises_over_all_devices(flags, name):
    def losses(devices):
        own = flags | {"workload": name, "framework": "jax", "experiment_name": f"on_{devices}"}
        finished = runner(own, env={"JAX_NUM_CPU_DEVICES": str(devices)})
        assert finished.returncode == 0, finished.stderr
        (folder,) = flags["experiment_dir"].glob(f"on_{devices}/*/trial_1")
        assert read_json(folder / "meta_data_0.json")["device_count"] == devices
        return [row["validation/ctc_loss"] for row in eval_rows(folder)]

    assert losses(2) == pytest.approx(losses(1), rel=1e-4)
