"""Every workload passes every conformance check, and each check can fail."""

import json

import numpy as np
import pytest
import reference_figures
import torch
from reference_figures import BASE_NAMES, NAMES
from support import FRAMEWORKS, ROOT, python, shared

import algoperf
from algoperf import InputError, pytorch_utils, workloads
from algoperf.conformance import subject, suite
from algoperf.data import stream
from algoperf.definitions import load_definition
from algoperf.workloads import classification, pytorch_base
from algoperf.workloads.mnist import data, pytorch_workload

# Checks in one group share their models, and what was compiled for them.
GROUPS = {
    "full": ["parameters", "initial_spread", "figures"],
    "smoke": ["frameworks", "batch_norm", "dropout", "steady_shapes", "eval_batch_size"],
    "ranks": ["ranks"],
    "resume": ["resume"],
}
BASES_WITH_BATCH_NORM = (
    "cifar",
    "imagenet_resnet",
    "librispeech_conformer",
    "librispeech_deepspeech",
)
WITHOUT_BATCH_NORM = {name for name in NAMES if BASE_NAMES[name] not in BASES_WITH_BATCH_NORM}
WITHOUT_BATCH_NORM.add("librispeech_deepspeech_norm_and_spec_aug")


def is_slow(name, framework, group):
    """Each base model meets the figures in PyTorch, and PyTorch in JAX, among the quick tests."""
    quick = {"pytorch": ("full", "smoke", "resume"), "jax": ("smoke",)}[framework]
    return name != "mnist" and (name != BASE_NAMES[name] or group not in quick)


@pytest.mark.parametrize(
    ("name", "framework", "group"),
    [
        pytest.param(*case, marks=[pytest.mark.slow] if is_slow(*case) else [])
        for name in NAMES
        for case in ((name, framework, group) for framework in FRAMEWORKS for group in GROUPS)
    ],
)
def test_conformance(name, framework, group):
    skips = {"frameworks": framework == "pytorch", "batch_norm": name in WITHOUT_BATCH_NORM}
    findings = algoperf.check_conformance(name, framework, GROUPS[group])
    assert [finding.check for finding in findings] == GROUPS[group]
    for finding in findings:
        expected = "skipped" if skips.get(finding.check) else "passed"
        assert finding.outcome == expected, f"{finding.check}: {finding.detail}"


def test_every_workload_has_its_traits_and_every_check_a_group():
    assert all(workloads.traits_of(load_definition(name)).batch for name in NAMES)
    assert [check for group in GROUPS.values() for check in group] == list(suite.CHECKS)


def test_the_figures_are_those_measured_on_the_reference():
    measured = shared("reference")
    assert {path.stem: path.read_text() for path in ROOT.glob("algoperf/**/figures/*.json")} == {
        name: reference_figures.trimmed(measured, name) for name in NAMES
    }
    assert reference_figures.SPEECH_FIGURES.read_text() == reference_figures.speech_cases(measured)


def after(original, change):
    return lambda *arguments, **options: change(original(*arguments, **options))


MNIST, CONFORMER = "mnist", "librispeech_conformer"
Perceptron = pytorch_workload.Perceptron
FAULTS = {
    "parameters": (MNIST, pytorch_workload, "CLASSES", 11),
    "initial_spread": (MNIST, pytorch_base, "_TRUNCATED_STDDEV", 0.85),
    "figures": (MNIST, Perceptron, "forward", after(Perceptron.forward, lambda x: x * 1.0001)),
    "frameworks": (
        MNIST,
        Perceptron,
        "forward",
        after(Perceptron.forward, lambda x: 1.1 * x - 0.1 * x.detach()),
    ),
    "batch_norm": (CONFORMER, pytorch_utils, "update_batch_norm_fn", lambda *_, **__: None),
    "dropout": (CONFORMER, torch.nn.functional, "dropout", lambda x, *_: x),
    "steady_shapes": (
        MNIST,
        data.Data,
        "train_order",
        lambda *_: [np.arange(size) for size in range(1, 9)],
    ),
    "eval_batch_size": (
        MNIST,
        classification.Classification,
        "tally",
        lambda _, outputs, batch: (0, outputs["loss"].sum(), batch.real),
    ),
    # The two other processes do not have the fault.
    "ranks": (MNIST, Perceptron, "forward", after(Perceptron.forward, lambda x: x * 1.01)),
    "resume": (MNIST, stream.InputQueue, "seek", lambda *_: None),
}


@pytest.mark.parametrize("check", suite.CHECKS)
def test_a_check_notices_its_fault(check, monkeypatch):
    name, *patch = FAULTS[check]
    monkeypatch.setattr(*patch)
    framework = "jax" if check == "frameworks" else "pytorch"
    (finding,) = algoperf.check_conformance(name, framework, [check])
    assert finding.outcome == "failed" and "Traceback" not in finding.detail


def test_the_command_reports_and_a_jax_user_needs_no_pytorch():
    script = (
        "import sys; sys.modules['torch'] = None; from algoperf.cli.main import main; exit(main())"
    )
    checks = ("--check=figures", "--check=frameworks")
    finished = python("-c", script, "conform", "mnist", *checks)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.startswith("mnist in jax\n")
    assert finished.stdout.endswith("1 passed, 0 failed, 1 skipped\n")
    refused = python("-m", "algoperf", "conform", "mnist", "--check=figure")
    assert refused.returncode == 2 and "Did you mean 'figures'" in refused.stderr


def test_the_command_fails_when_a_check_does(tmp_path):
    figures = json.loads(subject.figures_file("mnist").read_text())
    figures["pytorch_parameters"].reverse()
    (tmp_path / "mnist.json").write_text(json.dumps(figures))
    script = (
        "import pathlib; from algoperf.conformance import subject; from algoperf.cli import main; "
        "subject.figures_file = lambda name: pathlib.Path('mnist.json'); exit(main.main())"
    )
    flags = ("--framework=pytorch", "--check=parameters")
    finished = python("-c", script, "conform", "mnist", *flags, cwd=tmp_path, preloaded="pytorch")
    assert finished.returncode == 1 and "in another order" in finished.stdout


def test_weights_go_to_jax_and_back():
    workload = algoperf.load_workload(CONFORMER, "pytorch", "smoke")
    (model, _), (other, _) = (workload.init_model_fn(np.array([0, seed])) for seed in (0, 1))
    wrapped = {f"module.{name}": value for name, value in model.state_dict().items()}
    params, state = algoperf.weights_to_jax(workload, wrapped)
    assert params["Dense_0"]["kernel"].shape == (8, 32) and list(state) == ["batch_stats"]
    other.load_state_dict(algoperf.weights_to_pytorch(workload, params, state))
    torch.testing.assert_close(other.state_dict(), model.state_dict(), rtol=0, atol=0)

    with pytest.raises(InputError, match="lack batch_stats/ConformerBlock_0"):
        algoperf.weights_to_pytorch(workload, params)
    variant = algoperf.load_workload(f"{CONFORMER}_layernorm", "jax", "smoke")
    with pytest.raises(InputError, match=r"have conformers.0.ln.bias"):
        algoperf.weights_to_jax(variant, model.state_dict())
