"""`algoperf calibrate`, with real trials on a user's own workload."""

import os
import signal
import subprocess
import sys

import pytest
from support import as_flags, environment, eval_rows, read_json, wait_until

import algoperf
from algoperf.cli.main import main

DEFINITION = """\
# Least squares on generated data.
code: line.py
framework: pytorch
loss_type: MEAN_SQUARED_ERROR
target_metric_name: loss
higher_is_better: false
validation_target_value: 0.0
batch_size: 16
eval_batch_size: 256
step_hint: 100
max_allowed_runtime_sec: 60
generated_data: true
data.size: {size}
"""
CODE = """
import torch

def model():
    layer = torch.nn.Linear(512, 1, bias=False)
    torch.nn.init.zeros_(layer.weight)
    return layer

def loss(outputs, targets):
    return (outputs[:, 0] - targets) ** 2

def dataset(split, size):
    generator = torch.Generator().manual_seed(len(split))
    inputs = torch.randn(4096 if split == "train" else 256, 512, generator=generator)
    return list(zip(inputs.numpy(), (size * inputs.sum(1)).numpy()))
"""
TRIALS = "out/**/trial_1/result.json"


@pytest.fixture
def line(tmp_path):
    """`size` is that of the true weights. The baseline's rates suit small ones."""

    def make(size=0.02, code=CODE):
        (tmp_path / "line.py").write_text(code)
        (tmp_path / "line.yaml").write_text(DEFINITION.format(size=size))
        return str(tmp_path / "line.yaml")

    return make


def command(workload, tmp_path, **flags):
    return ["calibrate", workload, *as_flags({"experiment_dir": tmp_path / "out"} | flags)]


def stamps(tmp_path):
    return {path: path.stat().st_mtime_ns for path in tmp_path.glob(TRIALS)}


def test_a_killed_calibration_goes_on_and_its_target_holds(line, tmp_path, capsys):
    arguments = command(path := line(), tmp_path, write=True, trial_sec=1000)
    quiet = {"stderr": subprocess.DEVNULL, "env": environment()}
    with subprocess.Popen([sys.executable, "-m", "algoperf", *arguments], **quiet) as process:
        wait_until(lambda: len(stamps(tmp_path)) >= 3, 120)
        os.kill(process.pid, signal.SIGKILL)
    before = stamps(tmp_path)
    assert main(arguments) == 0 and "failed" not in capsys.readouterr().out
    after = stamps(tmp_path)
    assert before.items() < after.items()

    record = read_json(tmp_path / "out/line/calibration.json")
    fields, (attempt,) = record["fields"], record["attempts"]
    assert len(attempt["checks"]) == 5 and all(check["passed"] for check in attempt["checks"])
    seeds = {stage: set() for stage in ("no_target", f"target_{attempt['target']}")}
    for result in after:
        seeds[result.parts[-5]].add(read_json(result)["rng_seed"])
    assert list(seeds.values()) == [{0, 1}, {2, 3, 4, 5, 6}]

    flags = {"framework": "pytorch", "workload": path, "scale": "mini", "rng_seed": 99}
    (result,) = algoperf.run(**flags, experiment_dir=tmp_path / "run")
    assert result.provenance["validation_target_value"] == fields["validation_target_value"]
    assert result.outcome == "target_reached"
    assert not any("uncalibrated" in each for each in result.provenance["unofficial_because"])

    again = algoperf.calibrate(path, experiment_dir=tmp_path / "out", trial_sec=1000)
    assert again == record and stamps(tmp_path) == after


@pytest.mark.slow
def test_a_workload_with_no_good_target_is_left_as_it_was(line, tmp_path, capsys):
    # So far to go that the rate alone decides, and no flags never keeps up with the tuned point.
    path = line(size=100)
    assert main(command(path, tmp_path, write=True, attempts=2, trial_sec=1000)) == 1
    assert "No budget passed" in capsys.readouterr().out
    record = read_json(tmp_path / "out/line/calibration.json")
    assert record["fields"] is None and "scales" not in (tmp_path / "line.yaml").read_text()
    assert [each["step_hint"] for each in record["attempts"]] == [100, 50]
    assert all(len(eval_rows(result.parent)) == 26 for result in stamps(tmp_path))

    hurried = algoperf.calibrate(path, experiment_dir=tmp_path / "out", trial_sec=0.001, attempts=9)
    assert [each["step_hint"] for each in hurried["attempts"]][:2] == [100, 50]
    assert "--trial_sec is 0.001" in hurried["attempts"][0]["problem"]
    assert max(each["step_hint"] for each in hurried["attempts"]) == 100


def test_an_edit_made_meanwhile_stops_it(line, tmp_path, capsys):
    edit = "def loss(outputs, targets):\n    print('#', file=open(__file__, 'a'), flush=True)"
    path = line(code=CODE.replace("def loss(outputs, targets):", edit))
    assert main(command(path, tmp_path, write=True)) == 2
    assert "has changed while trials were running" in capsys.readouterr().err


def test_a_failed_trial_is_no_miss(line, tmp_path, capsys):
    path = line(code=CODE.replace("** 2", "** missing"))
    assert main(command(path, tmp_path)) == 1
    assert "NameError" in capsys.readouterr().err
    assert not list(tmp_path.glob("**/calibration.json"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--write"], "Name a workload"),
        (["mnist", "ogbg"], "Name one workload"),
        (["mnsit"], "Did you mean 'mnist'"),
        (["mnist", "--seeds=1"], "--seeds must be at least 3"),
        (["mnist", "--trial_sec=nan"], "--trial_sec must be at least"),
        (["mnist", "--jobs=100000"], "needs a core for each"),
        (["ogbg_gelu", "--write"], "shares the mini target of ogbg"),
        (["examples/spirals/definition.yaml", "--framework=jax"], "written in pytorch"),
    ],
)
def test_bad_input_is_refused_before_any_trial(arguments, message, tmp_path, capsys):
    assert main(["calibrate", *arguments, f"--experiment_dir={tmp_path}/out"]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()
