"""The images' entry point, as a plain script around the real command."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import ROOT, environment, read_json, write_submission


@pytest.fixture
def enter(tmp_path):
    (tmp_path / "data" / "mnist").mkdir(parents=True)
    (tmp_path / "bin").mkdir()

    def enter(*arguments, gpus=0):
        listing = "".join(f"echo GPU {index}: Model\n" for index in range(gpus))
        (tmp_path / "bin/nvidia-smi").write_text(f"#!/bin/sh\n{listing}")
        (tmp_path / "bin/nvidia-smi").chmod(0o755)
        variables = environment(
            PATH=f"{tmp_path}/bin:{Path(sys.executable).parent}:/usr/bin:/bin",
            ALGOPERF_DATA=str(tmp_path / "data"),
            ALGOPERF_EXPERIMENTS=str(tmp_path / "runs"),
        )
        command = [ROOT / "docker/entrypoint.sh", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, env=variables, cwd=tmp_path, **pipes)

    return enter


@pytest.mark.slow
def test_short_flags_and_odd_text_arrive_as_typed_and_all_gpus_are_asked_for(enter, tmp_path):
    name = "a b; $(touch made) `touch made` *"
    (tmp_path / "my space.json").write_text('[{"learning_rate": 0.25}]')
    short = ["-f", "pytorch", "-w", "mnist", "-s", "adamw", "-t", "my space.json", "-d", "mnist"]
    process = enter(*short, "-e", name, "-m", "2", "-o", "-c", "false", "--scale", "smoke", gpus=2)
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    flags = read_json(tmp_path / "runs" / name / "mnist_pytorch/trial_1/flags_0.json")
    expected = {"submission_path": "adamw", "tuning_search_space": "my space.json"}
    expected |= {"data_dir": f"{tmp_path}/data/mnist", "max_global_steps": 2, "engine": "ddp"}
    expected |= {"overwrite": True, "save_checkpoints": False}
    assert {name: flags[name] for name in expected} == expected
    assert not (tmp_path / "made").exists()


def test_a_signal_reaches_the_run(enter, tmp_path):
    update = "pathlib.Path('training').touch(); time.sleep(0.5)"
    write_submission(tmp_path / "slow.py", top="import pathlib, time", update=update)
    flags = (
        "-f pytorch -w mnist -s slow.py --scale=smoke --tuning_ruleset=self --config=step_hint=999"
    )
    process = enter(*flags.split(), "--engine=cpu", gpus=2)
    while not (tmp_path / "training").exists() and process.poll() is None:
        time.sleep(0.1)
    process.terminate()
    assert "Saved" in process.communicate(timeout=300)[0]
    assert process.returncode == 128 + signal.SIGTERM
    assert read_json(tmp_path / "runs/slow/mnist_pytorch/trial_1/flags_0.json")["engine"] == "cpu"


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [(["data", "list"], 0, "/data\n"), (["--help"], 0, "--nproc"), (["-w"], 2, "-w needs a value")],
)
def test_other_commands_and_a_missing_value(enter, arguments, status, text):
    process = enter(*arguments)
    assert text in process.communicate(timeout=300)[0] and process.returncode == status
