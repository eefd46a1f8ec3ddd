"""A host with GPUs, as far as a script in place of nvidia-smi can stand for one."""

import logging
import os
import re

import pytest
import torch
from support import both_frameworks, python, read_json

import algoperf
from algoperf import InputError
from algoperf.comparison import slots
from algoperf.engines import gpus

NVIDIA_SMI = """#!/bin/sh
case $1 in *uuid) printf 'GPU-a\\nGPU-b\\n' ;; *driver_version) echo 550.90.12 ;; esac
"""


@pytest.fixture(autouse=True)
def variables(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(gpus, "KERNEL_FOLDER", tmp_path / "kernel")
    for name in ("JAX_PLATFORMS", "ALGOPERF_JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"):
        os.environ.pop(name, None)
    return os.environ


@pytest.fixture
def nvidia_smi(tmp_path, variables):
    (path := tmp_path / "bin/nvidia-smi").parent.mkdir()
    path.write_text(NVIDIA_SMI)
    path.chmod(0o755)
    variables["PATH"] = f"{path.parent}:{variables['PATH']}"
    return path


@both_frameworks
def test_gpus_that_the_framework_cannot_use_are_not_left_idle(flags, nvidia_smi, framework):
    flags |= {"framework": framework, "max_global_steps": 1}
    with pytest.raises(InputError, match=r"This host has GPUs, but .* add --engine=cpu"):
        algoperf.run(**flags)
    assert not flags["experiment_dir"].exists()
    assert algoperf.run(**flags, engine="cpu")[0].global_step == 1


@pytest.mark.parametrize(
    ("framework", "choice"),
    [("pytorch", {"CUDA_VISIBLE_DEVICES": "-1"}), ("jax", {"JAX_PLATFORMS": "cpu"})],
)
def test_hiding_them_is_a_choice_of_the_cpu(
    flags, nvidia_smi, variables, framework, choice, caplog
):
    variables |= choice
    with caplog.at_level(logging.INFO, "absl"):
        algoperf.run(**flags | {"framework": framework}, max_global_steps=1)
    assert re.match(rf"Training on the CPU \(.* cores\), with {framework} ", caplog.messages[0])


@pytest.mark.parametrize(
    ("cuda", "cause"),
    [
        (None, "installed without CUDA"),
        ("13.0", "needs driver 580 or later, and this is driver 550.90.12"),
        ("12.8", "only one version of the CUDA libraries"),
    ],
)
def test_the_likely_cause_is_named(nvidia_smi, cuda, cause):
    assert cause in gpus.why_unseen("torch", cuda)


def test_gpus_that_only_the_kernel_lists_count_too(flags, nvidia_smi):
    (gpus.KERNEL_FOLDER / "gpus/0000:00:04.0").mkdir(parents=True)
    nvidia_smi.write_text("#!/bin/sh\necho Driver/library version mismatch; exit 18")
    with pytest.raises(InputError, match="may need a reboot"):
        algoperf.run(**flags)
    with pytest.raises(InputError, match="add --gpus_per_trial=0"):
        slots.shares(1, None)
    assert slots.shares(1, 0)[0].gpus == ()


def test_a_comparison_names_its_own_flag(nvidia_smi, tmp_path):
    asked = ["compare", "nadamw", "adamw", "--workloads=mnist", "--scale=smoke", "--data_dir=."]
    finished = python("-m", "algoperf", *asked, cwd=tmp_path)
    assert finished.returncode == 2
    assert re.search(r"This host has GPUs, but .* add --gpus_per_trial=0", finished.stderr)


@pytest.mark.parametrize(
    ("flags", "sentence"),
    [
        (["--gpus_per_trial=4"], "That is about 377 GPU-hours"),
        (["--gpus_per_trial=2", "--executor=slurm"], "That is about 188 GPU-hours"),
        ([], "meant for 4 A100 GPUs of 40 GB: about 377 GPU-hours"),
    ],
)
@pytest.mark.slow_cases("flags1", "flags2")
def test_a_machine_with_no_gpus_sizes_a_comparison(tmp_path, flags, sentence):
    """30 trials of 11,303 s each."""
    asked = ["compare", "nadamw", "muon", "--scale=full", "--workloads=ogbg", "--data_dir=."]
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    finished = python(
        "-m", "algoperf", *asked, *flags, "--dry_run", "--nocheck", cwd=tmp_path, env=hidden
    )
    said = finished.stdout + finished.stderr
    assert finished.returncode == 0 and sentence in said, said
    assert re.search(r"To run: 30, .* of disk", said)


@pytest.mark.parametrize(
    ("rules", "given", "expected"),
    [
        ("v1.0", None, "expandable_segments:True"),
        ("v1.0", "expandable_segments:False", "expandable_segments:False"),
        ("v0.6", None, None),
    ],
)
def test_conformer_saves_memory_as_under_rules_1_0(flags, variables, rules, given, expected):
    variables.pop("PYTORCH_CUDA_ALLOC_CONF", None)  # An earlier test's run may have set it.
    variables |= {"CUDA_VISIBLE_DEVICES": ""} | (
        {"PYTORCH_CUDA_ALLOC_CONF": given} if given else {}
    )
    flags |= {"workload": "librispeech_conformer", "max_global_steps": 1, "skip_evals": True}
    (result,) = algoperf.run(**flags, rules=rules)
    assert variables.get("PYTORCH_CUDA_ALLOC_CONF") == expected
    assert torch.backends.cudnn.benchmark == (rules != "v1.0")
    assert not read_json(result.folder / "meta_data_0.json")["torch_compile"]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "0.80"),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": ".5"}, ".5"),
        ({"XLA_CLIENT_MEM_FRACTION": ".5"}, None),
    ],
)
def test_jax_gets_more_memory_unless_the_user_has_chosen(flags, variables, given, expected):
    variables.pop("XLA_PYTHON_CLIENT_MEM_FRACTION", None)
    variables |= {"CUDA_VISIBLE_DEVICES": ""} | given
    flags |= {"workload": "criteo1tb", "framework": "jax", "max_global_steps": 1}
    algoperf.run(**flags, skip_evals=True)
    assert variables.get("XLA_PYTHON_CLIENT_MEM_FRACTION") == expected
