"""`algoperf calibrate`, with real trials on a user's own workload."""

import os
import signal
import statistics
import subprocess
import sys

import pytest
from support import ROOT, as_flags, environment, read_json, wait_until

import algoperf
from algoperf.cli.main import main
from algoperf.comparison.target_search import choose_target
from algoperf.scoring.trials import Target
from algoperf.tuning.ranking import Observation

DEFINITION = """\
# Least squares on generated data.
code: line.py
framework: pytorch
loss_type: MEAN_SQUARED_ERROR
target_metric_name: loss
higher_is_better: false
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


def test_a_killed_calibration_goes_on_and_its_target_holds(line, tmp_path):
    arguments = command(path := line(), tmp_path, write=True, jobs=2)
    quiet = {"stderr": subprocess.DEVNULL, "env": environment()}
    with subprocess.Popen([sys.executable, "-m", "algoperf", *arguments], **quiet) as process:
        wait_until(lambda: len(stamps(tmp_path)) >= 3, 120)
        os.kill(process.pid, signal.SIGKILL)
    before = stamps(tmp_path)
    assert main(arguments) == 0
    assert before.items() < stamps(tmp_path).items()

    record = read_json(tmp_path / "out/line/calibration.json")
    fields, attempt = record["fields"], record["attempts"][-1]
    assert len(attempt["shares"]) == 5 and 0.25 <= statistics.median(attempt["shares"]) <= 0.5
    assert len({read_json(result)["rng_seed"] for result in stamps(tmp_path)}) == 6

    flags = {"framework": "pytorch", "workload": path, "scale": "mini", "rng_seed": 99}
    flags |= {"hparams": attempt["hyperparameters"], "tuning_search_space": "none"}
    (result,) = algoperf.run(**flags, experiment_dir=tmp_path / "run")
    assert result.provenance["validation_target_value"] == fields["validation_target_value"]
    assert result.outcome == "target_reached"
    assert not any("uncalibrated" in each for each in result.provenance["unofficial_because"])


@pytest.mark.usefixtures("unsaved_figures")
def test_a_comparison_takes_the_target_that_calibrate_finds(line, tmp_path, caplog):
    caplog.set_level("INFO", "absl")
    # So far to go that the default rate gets nowhere.
    path, flags = line(size=30), {"jobs": 2, "trials": 7}
    with pytest.raises(algoperf.InputError, match="no validation_target_value"):
        algoperf.run(framework="pytorch", workload=path, scale="mini")
    scores = algoperf.compare(
        *("nadamw", "torch.optim.SGD"),
        **flags | {"workloads": path, "studies": 3, "experiment_dir": tmp_path / "study"},
        hparams="torch.optim.SGD=lr=1e-9",
    )
    fields = algoperf.calibrate(path, **flags, experiment_dir=tmp_path / "out")["fields"]
    assert scores["workloads"]["line"]["target"] == fields["validation_target_value"]
    assert scores["notes"][0] in caplog.text and "line has no target, so it gets" in caplog.text
    assert [each["verdict"] for each in scores["submissions"]] == ["baseline", "slower"]

    def seeds(pattern):
        return {
            read_json(x)["rng_seed"] for x in tmp_path.glob(f"study/*/{pattern}/**/result.json")
        }

    assert len(seeds("calibration")) == 6 and not seeds("calibration") & seeds("study_*")


@pytest.mark.slow
def test_a_task_that_is_solved_early_gets_a_shorter_budget(tmp_path):
    path = ROOT / "examples/spirals/definition.yaml"
    record = algoperf.calibrate(path, jobs=2, experiment_dir=tmp_path)
    first, *_, last = record["attempts"]
    assert "solved early" in first["problem"] and last["step_hint"] < first["step_hint"] == 1000
    assert 0.8 < record["fields"]["validation_target_value"] < 1
    hurried = algoperf.calibrate(path, jobs=2, experiment_dir=tmp_path, trial_sec=0.001, attempts=1)
    assert hurried["fields"] is None and "--trial_sec" in hurried["attempts"][0]["problem"]


@pytest.mark.usefixtures("unsaved_figures")
def test_a_default_that_overflows_passes_the_check_but_sets_no_target_untuned(line, tmp_path):
    path = line()
    (tmp_path / "hot.py").write_text(
        "import torch\ndef Hot(params, lr=1e3):\n return torch.optim.SGD(params, lr**4)"
    )
    flags = {"workloads": path, "experiment_dir": tmp_path / "out", "dry_run": True}
    algoperf.compare(f"{tmp_path}/hot.py:Hot", **flags)
    with pytest.raises(algoperf.InputError, match="NaN or infinite"):
        algoperf.compare(f"{tmp_path}/hot.py:Hot", **flags, hparams="lr=1e3")
    record = algoperf.calibrate(path, trials=1, seeds=3, experiment_dir=tmp_path / "out")
    assert record["fields"] is None and "Raise --trials" in record["attempts"][-1]["problem"]


def test_a_model_that_learns_nothing_is_left_as_it_was(line, tmp_path, capsys):
    path = line(code=CODE.replace("outputs[:, 0] - targets", "0 * outputs[:, 0] - targets"))
    assert main(command(path, tmp_path, write=True, trials=2, seeds=3, jobs=2)) == 1
    assert "does not improve loss" in capsys.readouterr().out
    record = read_json(tmp_path / "out/line/calibration.json")
    assert record["fields"] is None and "scales" not in (tmp_path / "line.yaml").read_text()


def runs(*curves):
    return [Observation({}, range(1, len(each) + 1), (), each, ()) for each in curves]


@pytest.mark.parametrize(
    ("higher_is_better", "curves", "low", "high"),
    [
        (False, [[100, 50, 25, 12, 6, 3, 2, 1, 0.5, 0.2]] * 3, 6, 6.1),  # Half-way.
        (False, [[100, 10, *[1] * 8]] * 3, 1.1, 1.2),  # Above the floor.
        (True, [[0, 0.9, *[1] * 8]] * 3, 0.96, 0.97),  # Below a perfect score.
        (True, [range(10), range(10), [0, 1, *[2] * 8]], 1.9, 2),  # Within every seed's reach.
        (False, [[0, -1, -2, -3, -4, -5, -6, -7, -8, -9]] * 3, -4, -3.9),
    ],
)
def test_the_target_lies_where_all_seeds_still_improve(higher_is_better, curves, low, high):
    assert low < choose_target(Target("metric", 0, higher_is_better), runs(*curves)).value < high


def test_at_the_end_of_a_schedule_the_target_is_what_most_seeds_end_on():
    curves = [[100, 50, end] for end in (10, 12, 40, 11, 9)]
    assert 12 < choose_target(Target("loss", 0, False), runs(*curves), at_end=True).value < 12.02


@pytest.mark.parametrize("at_end", [False, True])
def test_no_target_is_set_that_some_seed_reaches_untrained(at_end):
    curves = [[start, 0.5, 0.5, 0.55, 0.6] for start in (0.2, 0.3, 0.7)]
    assert choose_target(Target("accuracy", 0, True), runs(*curves), at_end) is None


def test_a_target_from_a_shorter_schedule_is_checked_on_fresh_seeds(line, tmp_path, capsys):
    with open(path := line(), "a") as definition:
        definition.write("target_schedule: 0.75\neval_period_steps: 5\n")
    assert main(command(path, tmp_path, seeds=3, jobs=2)) == 0
    assert "after 75 steps. With the whole budget, 10 of 10 fresh" in capsys.readouterr().out
    record = read_json(tmp_path / "out/line/calibration.json")
    assert (record["fields"]["step_hint"], record["fields"]["eval_period_steps"]) == (100, 5)
    ends, checks = (
        list(map(read_json, tmp_path.glob(f"out/**/{stage}_*/*/trial_1/result.json")))
        for stage in ("seed", "check")
    )
    assert (
        None in record["attempts"][0]["shares"]
    )  # The worst seed misses, and JSON has no infinity.
    quartile = statistics.mean(sorted(each["best_value"] for each in ends)[1:])
    assert record["fields"]["validation_target_value"] == pytest.approx(quartile, rel=0.005)
    assert [each["global_step"] for each in ends] == [75] * 3
    assert len({each["rng_seed"] for each in ends + checks}) == 13


@pytest.mark.slow
def test_a_target_that_fresh_seeds_miss_is_not_written(line, tmp_path, capsys):
    # The model cannot learn once the checks have begun.
    begun = f"any(__import__('pathlib').Path(r'{tmp_path}').glob('out/*/*/*/*/check_0'))"
    code = CODE.replace("(outputs[:, 0] - targets)", f"(outputs[:, 0] * (not {begun}) - targets)")
    with open(path := line(code=code), "a") as definition:
        definition.write("target_schedule: 0.75\n")
    assert main(command(path, tmp_path, seeds=3, jobs=2, write=True)) == 1
    assert "on only 0 of 10 fresh seeds" in capsys.readouterr().out
    assert "scales" not in (tmp_path / "line.yaml").read_text()


def test_an_edit_made_meanwhile_stops_it(line, tmp_path, capsys):
    edit = "def loss(outputs, targets):\n    print('#', file=open(__file__, 'a'), flush=True)"
    path = line(code=CODE.replace("def loss(outputs, targets):", edit))
    assert main(command(path, tmp_path, write=True)) == 2
    assert "has changed while trials were running" in capsys.readouterr().err


def test_a_failed_trial_is_no_miss(line, tmp_path, capsys):
    path = line(code=CODE.replace("** 2", "** (missing if len(targets) == 16 else 2)"))
    assert main(command(path, tmp_path, trials=2)) == 1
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
