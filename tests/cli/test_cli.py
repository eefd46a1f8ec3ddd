import contextlib
import dataclasses
import json
import os
import pty
import re
import subprocess
import sys

import pytest
from support import (
    DATA_DIR,
    ROOT,
    as_flags,
    both_frameworks,
    environment,
    eval_rows,
    python,
    read_json,
    runner,
)

import algoperf
from algoperf.cli import flags as cli_flags
from algoperf.cli.main import main
from algoperf.harness.settings import RunSettings

REPORT_IMPORTS = """
import json, os, sys
from algoperf.cli.main import main
status = main(sys.argv[1:])
loaded = [name for name in ("numpy", "torch", "jax", "tensorflow") if name in sys.modules]
print(json.dumps([status, loaded, os.environ.get("XLA_FLAGS")]))
"""


def status_and_imports(*arguments, env=None):
    return json.loads(python("-c", REPORT_IMPORTS, *arguments, env=env).stdout.splitlines()[-1])


def test_the_three_first_commands_reach_the_target_on_real_digits(tmp_path):
    """One after another in one folder, with no seed, as a newcomer would run them."""
    target = algoperf.load_workload("mnist", "pytorch", "mini").validation_target_value
    for framework, ranks in [("pytorch", 1), ("jax", 1), ("pytorch", 2)]:
        flags = {"framework": framework, "workload": "mnist", "scale": "mini", "data_dir": DATA_DIR}
        finished = runner(flags, ranks=ranks, cwd=tmp_path, preloaded=None)
        assert finished.returncode == 0, finished.stderr
        name = "nadamw" if ranks == 1 else "nadamw_world_size_2"
        last = eval_rows(tmp_path / "experiments" / name / f"mnist_{framework}/trial_1")[-1]
        assert last["validation/accuracy"] > target > 0.8
        assert finished.stdout.count(f"Time to target: {last['score']:.3f} s") == 1
        assert "real data, unofficial" in finished.stdout
        assert "uncalibrated" not in finished.stderr
        line = rf"step \d+ .* budget 8% +accuracy 0\.\d+ \(target {target}\)"
        assert re.search(line, finished.stderr)


def test_fault_1_the_printed_score_is_the_fastest_trials_time(flags, space, capsys):
    points = space([{"learning_rate": 1e-9}, {"learning_rate": 0.1}])
    config = ["validation_target_value=0.51", "step_hint=40"]
    assert main(["run", *as_flags(flags | points | {"config": config})]) == 0
    seconds = eval_rows(flags["experiment_dir"] / "test/mnist_pytorch/trial_2")[-1]["score"]
    output = capsys.readouterr().out
    assert f"Time to target: {seconds:.3f} s (trial 2" in output
    assert re.search(r"1 +missed .* budget spent at step 40 +learning_rate=1e-09", output)


def test_a_miss_says_how_near_it_came(flags, capsys):
    assert main(["run", *as_flags(flags)]) == 0
    rows = eval_rows(flags["experiment_dir"] / "test/mnist_pytorch/trial_1")
    best = max(row["validation/accuracy"] for row in rows)
    assert (
        f"accuracy was {best:g} (trial 1), {1 - best:.3g} from the target"
        in capsys.readouterr().out
    )


@pytest.mark.parametrize(("rates", "status"), [([1e30], 1), ([1e30, 1e-3], 0), ([1e-3, "x"], 2)])
def test_fault_8_exit_status(flags, space, rates, status):
    points = space([{"learning_rate": rate} for rate in rates])
    assert main(["run", *as_flags(flags | points)]) == status


def test_one_failed_trial_fails_the_run_and_a_submission_needs_points(own, space, capsys):
    flags = own(update="assert hyperparameters.good") | {"tuning_ruleset": "external"}
    assert main(["run", *as_flags(flags)]) == 2
    assert "needs --tuning_search_space" in capsys.readouterr().err
    assert main(["run", *as_flags(flags | space([{"good": True}, {"good": False}]))]) == 1


def test_an_exception_in_a_submission_keeps_its_traceback(own):
    failed = runner(own(update="{}['missing']"))
    assert failed.returncode == 1
    assert re.search(r"mine\.py\", line \d+, in update_params\n.*\['missing'\]", failed.stderr)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--workload=mnsit", "Did you mean 'mnist'"),
        ("--framework=torch", "Did you mean 'pytorch'"),
        ("--framework=", "--framework and --workload are required"),
        ("--rules=1.0", "Did you mean 'v1.0'"),
        ("--max_steps=3", "Did you mean 'max_global_steps'"),
        ("--max_global_steps=many", "max_global_steps"),
        ("--num_tuning_trials=0", "at least 1"),
        ("--hparam_start_index=4", "select none of the 1 trials"),
        ("--config=model.widht=4", "Did you mean 'model.width'"),
        ("--config=model.width=wide", "takes a whole number"),
        ("--config=model.width=0", "above 0"),
        ("--config=data.pixel_divisor=0", "above 0"),
        ("--config=step_hint=0", "above 0"),
        ("--config=target_metric_name=acuracy", "cannot be overridden"),
        ("--config=step_hint", "field=value"),
        ("--eval_splits=test", "must include validation"),
        ("--overwrite --resume_last_run", "either"),
        ("--submission_path=absent.py --tuning_ruleset=self", "absent.py is not a file"),
        ("--tuning_search_space=absent.json", "Cannot read absent.json"),
        ("--flagfile=absent.txt", "absent.txt"),
        ("--overwrite false", "Unexpected argument 'false'"),
        ("--scale=full", "`algoperf data prepare mnist --data_dir=.*`, or use --scale=mini"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(flags, capsys, extra, message):
    assert main(["run", *as_flags(flags), *extra.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(message, line)
    assert not flags["experiment_dir"].exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_flag_forms(tmp_path, encoding):
    text = "# mine\r\n--workload=mnist\r\n\r\n--config=a=1 \r\n"
    (tmp_path / "flags").write_bytes(text.encode(encoding))
    arguments = ["--framework", "jax", "--nosave_checkpoints", "--torch_compile=false", "--profile"]
    arguments += ["--rng_seed", "-3", f"--flagfile={tmp_path / 'flags'}", "--config=b=2"]
    assert RunSettings(**cli_flags.parse(RunSettings, arguments)[0]) == RunSettings(
        framework="jax",
        workload="mnist",
        save_checkpoints=False,
        torch_compile=False,
        profile=True,
        rng_seed=-3,
        config=["a=1", "b=2"],
    )


def test_help_groups_every_flag_and_loads_no_numpy():
    text = python(ROOT / "submission_runner.py", "--help").stdout
    for field in dataclasses.fields(RunSettings):
        section = text.split(f"\n{field.metadata['group'].title}:\n")[1].split("\n\n")[0]
        assert re.search(rf"--(\[no\])?{field.name}\b", section)
    assert status_and_imports("run", "--help")[:2] == [0, []]
    assert status_and_imports("run", "--framwork=jax")[:2] == [2, []]


@both_frameworks
def test_fault_11_a_run_loads_one_framework_and_keeps_xla_flags(flags, framework):
    mine = "--xla_force_host_platform_device_count=2"
    arguments = as_flags(flags | {"framework": framework})
    outcome = status_and_imports("run", *arguments, env={"XLA_FLAGS": mine})
    assert outcome == [0, ["numpy", "jax" if framework == "jax" else "torch"], mine]
    meta_data = read_json(next(flags["experiment_dir"].rglob("meta_data_0.json")))
    assert meta_data["device_count"] == (2 if framework == "jax" else 1)


def test_a_terminal_gets_one_live_line(flags):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "algoperf", "run", *as_flags(flags)]
    env = environment(TERM="xterm", COLUMNS="120")
    with subprocess.Popen(command, env=env, stdout=theirs, stderr=theirs):
        os.close(theirs)
        screen = b""
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while chunk := terminal.read(4096):
                screen += chunk
    (line,) = [line for line in screen.split(b"\n") if b"(target 1)" in line]
    assert b"step 0 " in line and b"step 12 " in line.rpartition(b"\r\x1b[2K")[2]


@pytest.mark.slow
def test_profile_and_trace(flags):
    extra = {"framework": "jax", "profile": True, "capture_jax_trace": True}
    assert re.search(r"update_params +12 ", runner(flags | extra).stderr)
    assert list(flags["experiment_dir"].rglob("*.xplane.pb"))


def test_the_allocator_option_joins_the_users(flags, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    assert main(["run", *as_flags(flags), "--set_pytorch_max_split_size"]) == 0
    assert os.environ["PYTORCH_CUDA_ALLOC_CONF"] == "expandable_segments:True,max_split_size_mb:256"
