"""The default comparison, from the command to the report, with real trials."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
from browser import in_chromium
from support import DATA_DIR, as_flags, environment, read_json, read_rows, wait_until

import algoperf
from algoperf import InputError
from algoperf.cli import display
from algoperf.cli.main import main
from algoperf.comparison import confirmation, slurm

OPTIMIZERS = """
import os, pathlib, time, torch
ARMED = pathlib.Path(r"{here}") / "armed"

class Sleepy(torch.optim.Adam):
    def step(self):
        time.sleep(0.005)
        return super().step()

def Percent(params, lr=1e-7):
    return torch.optim.Adam(params, lr)

def Rateless(params):
    return torch.optim.Adam(params, 0.003)

def Touchy(params, lr=1e-3):
    if lr > 0.02:
        raise ValueError("too high")
    if lr > 1e-3 and ARMED.exists():
        ARMED.unlink()
        os._exit(3)
    return torch.optim.Adam(params, lr)
"""
# Mini MNIST, with a smaller model and fewer evals. No accuracy equals the target.
QUICK = ["model.width=32", "num_validation_examples=300", "validation_target_value=0.801"]
QUICK += ["eval_period_steps=10", "eval_batch_size=300"]


def study_in(folder):
    (folder / "mine.py").write_text(OPTIMIZERS.format(here=folder))
    flags = {"workloads": "mnist", "config": QUICK, "jobs": 2, "check": False}
    return flags | {"data_dir": DATA_DIR, "experiment_dir": folder / "study"}


@pytest.fixture
def study(tmp_path):
    return study_in(tmp_path)


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    study = study_in(folder := tmp_path_factory.mktemp("compared"))
    names = ["adam=torch.optim.Adam", f"sleepy={folder}/mine.py:Sleepy", "tiny=torch.optim.SGD"]
    scores = algoperf.compare(*names, **study, hparams="tiny=lr=1e-6")
    return study["experiment_dir"], scores


def by_name(scores):
    return {each["name"]: each for each in scores["submissions"]}


def verdicts(scores):
    fields = "verdict", "speedup", "speedup_interval", "targets_reached"
    return {name: [each[field] for field in fields] for name, each in by_name(scores).items()}


def results(root, pattern="**"):
    paths = sorted(root.glob(f"{pattern}/trial_1/result.json"))
    return {path: read_json(path) for path in paths if ".set_aside" not in path.parts}


def test_a_sleepy_copy_ties_and_tiny_sgd_is_slower_by_a_bound(compared):
    _, scores = compared
    _, sleepy, tiny = map(by_name(scores).get, ("adam", "sleepy", "tiny"))
    assert (scores["cost"], scores["tuning_ruleset"]) == ("examples", "adaptive")
    assert verdicts(scores)["sleepy"] == ["equivalent", 1, [1, 1], 1]
    assert (tiny["verdict"], tiny["speedup_bound"]) == ("slower", "less than")
    assert tiny["speedup_interval"][0] == tiny["targets_reached"] == 0
    assert tiny["workloads"]["mnist"]["tuning_trials"] == 0 and not scores["warnings"]
    times = sleepy["workloads"]["mnist"]["studies"].values()
    hits = list(filter(None, times))  # Which seeds miss depends on torch's initialisers.
    assert len(times) == 8 and len(hits) > 4 and all(time % 320 for time in hits)


def test_confirmation_seeds_are_shared_and_tuning_never_saw_them(compared):
    root, scores = compared

    def seeds(pattern):
        return [each["rng_seed"] for each in results(root, pattern).values()]

    assert seeds("adam/study_*/*") == seeds("tiny/study_*/*")
    assert len({*seeds("*/study_*/*"), *seeds("*/tuning/*/*")}) == 9
    chosen = by_name(scores)["adam"]["workloads"]["mnist"]["hyperparameters"]
    assert all(x["hyperparameters"] == chosen for x in results(root, "adam/study_*/*").values())
    assert chosen["dropout_rate"] == chosen["label_smoothing"] == 0


def test_scoring_the_folder_gives_the_same_verdict(compared, tmp_path):
    root, scores = compared
    flags = {"output_dir": tmp_path, "report": False}
    assert algoperf.score(root, **flags) == scores == read_json(root / "report/scores.json")
    other = algoperf.score(root, **flags, baseline="tiny", cost="steps", margin=0.2)
    assert by_name(other)["adam"]["speedup_bound"] == "more than" and other["cost"] == "steps"
    assert algoperf.score(root / "adam", **flags)["cost"] == "seconds"


def test_the_report_has_its_figures_their_data_and_the_command(compared):
    root, scores = compared
    page = (root / "report/report.html").read_text()
    assert "tiny is slower than adam" in page and "at the setting that was fixed" in page
    assert "--hparams=tiny=lr=1e-6" in shlex.split(scores["command"]) and "<pre>algoperf co" in page
    for name in ("speedups", "tuning", "curves", "speedups_by_target"):
        assert {"sleepy"} <= {row["submission"] for row in read_rows(root / f"report/{name}.csv")}
        stem = name if name == "speedups" else f"{name}_mnist"
        assert (root / f"report/figures/{stem}.pdf").read_bytes().startswith(b"%PDF")
    tried = [row for row in read_rows(root / "report/tuning.csv") if row["submission"] == "adam"]
    assert len(tried) == len(results(root, "adam/tuning/*/*"))
    assert [row["chosen"] for row in tried].count("True") == 1
    overall, *_ = (x for x in read_rows(root / "report/speedups.csv") if x["submission"] == "tiny")
    assert float(overall["speedup"]) == by_name(scores)["tiny"]["speedup"]
    assert all("less than" in (root / f"report/leaderboard.{x}").read_text() for x in ("md", "tex"))


def test_the_break_even_comes_with_the_command_that_measures_the_cost(compared, tmp_path, capsys):
    root, scores = compared
    _, sleepy, tiny = map(by_name(scores).get, ("adam", "sleepy", "tiny"))
    assert (sleepy["break_even"], sleepy["break_even_interval"]) == (1, [1, 1])
    assert (tiny["break_even"], tiny["break_even_bound"]) == (
        tiny["speedups"]["steps"],
        "less than",
    )
    assert scores["cost_command"] == (
        "algoperf cost adam=torch.optim.Adam sleepy=mine.py:Sleepy tiny=torch.optim.SGD "
        "--workloads=mnist --hparams=tiny=lr=1e-6 --framework=pytorch"
    )
    assert main(["score", str(root), f"--output_dir={tmp_path}", "--noreport"]) == 0
    for text in (capsys.readouterr().out, (root / "report/report.html").read_text()):
        assert "The break-even of tiny is less than" in text and scores["cost_command"] in text


def test_the_report_opens_in_a_browser(compared):
    page = in_chromium(compared[0] / "report", 1000)
    assert page["sections"] == ["verdict", "workloads", "rates", "curves", "settings", "repeat"]
    assert page["drawn"] == [True] * 4 and (page["overflow"], page["fetched"]) == (0, 0)


def test_nothing_is_cut_at_80_columns(compared, tmp_path, monkeypatch, capsys):
    shutil.copytree(compared[0], root := tmp_path / "study")
    (root / "tiny").rename(root / (name := "pytorch_optimizer.ScheduleFreeAdamW"))
    monkeypatch.setattr(display, "_WIDTH_WITHOUT_TERMINAL", 80)
    assert main(["score", str(root), f"--output_dir={tmp_path}/out", "--noreport"]) == 0
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith(" ")]
    high = by_name(compared[1])["tiny"]["speedup_interval"][1]
    assert max(map(len, rows)) <= 80
    assert sum(name in row and f"below {high:.2f}" in row for row in rows) == 2


@pytest.mark.usefixtures("unsaved_figures")
def test_two_trials_leave_tuning_unfinished_and_more_go_on_from_them(study, tmp_path, capsys):
    names = ["adam=torch.optim.Adam", f"far={tmp_path}/mine.py:Percent"]
    assert main(["compare", *names, *as_flags(study), "--trials=2", "--studies=2"]) == 0
    printed = capsys.readouterr().out
    assert "far against adam, tuning unfinished" in printed and "--trials=10" in printed
    path, *others = sorted(study["experiment_dir"].glob("*/tuning/**/eval_measurements.csv"))
    path.write_text((text := path.read_text())[: text.rindex(",") - 30])
    with pytest.raises(InputError, match=f"{path}.* is cut off"):
        algoperf.compare(*names, **study, trials=2, studies=2, dry_run=True)
    path.write_text(text)
    for path in others:  # The search goes on from logs that a spreadsheet has saved.
        path.write_text(path.read_text().replace(",", ";").replace(".", ","))
    before = results(study["experiment_dir"], "*/tuning/*/*")
    scores = by_name(algoperf.compare(*names, **study, studies=3))
    assert before.items() < results(study["experiment_dir"], "*/tuning/*/*").items()
    assert scores["far"]["verdict"] in ("equivalent", "not enough evidence")
    rates = [each["workloads"]["mnist"]["hyperparameters"] for each in scores.values()]
    assert 0.25 < rates[0]["learning_rate"] / rates[1]["learning_rate"] < 4


@pytest.mark.usefixtures("unsaved_figures")
def test_ablations_spaces_and_optimizers_with_no_rate(study, tmp_path, capsys):
    (tmp_path / "space.json").write_text(json.dumps([{"lr": 1e-5}, {"lr": 2e-5}]))
    (tmp_path / "study.yaml").write_text(
        "algorithms: [adamw, heavy=adamw, held=adamw, none=mine.py:Rateless, template]\n"
        "hparams:\n  heavy: {weight_decay: 3, dropout_rate: 0.5}\n"
        "search_spaces: {held: space.json}\n"
    )
    scores = algoperf.compare(tmp_path / "study.yaml", **study, trials=2, studies=1)
    found = {name: each["workloads"]["mnist"] for name, each in by_name(scores).items()}
    heavy = results(study["experiment_dir"], "heavy/**").values()
    assert [each["hyperparameters"]["weight_decay"] for each in heavy] == [3] * 3
    assert found["heavy"]["hyperparameters"]["dropout_rate"] == 0.5
    assert found["held"]["tuning"] == "within the given space"
    assert found["held"]["hyperparameters"]["lr"] == 2e-5
    assert (found["none"]["tuning"], found["none"]["tuning_trials"]) == ("no rate to tune", 0)
    assert found["template"]["tuning_trials"] == 2


def test_a_crash_gives_no_verdict_but_a_refused_rate_is_only_too_high(study, tmp_path, capsys):
    names = ["adam=torch.optim.Adam", f"touchy={tmp_path}/mine.py:Touchy"]
    command = ["compare", *names, *as_flags(study), "--trials=4", "--studies=2"]
    (tmp_path / "armed").touch()
    assert main(command) == 1
    assert "touchy against adam, incomplete" in capsys.readouterr().out
    assert main(command) == 0
    assert "incomplete" not in capsys.readouterr().out
    outcomes = [x["outcome"] for x in results(study["experiment_dir"], "touchy/tuning/**").values()]
    assert outcomes.count("failed") == 1


@pytest.mark.slow
def test_a_noisy_pair_gets_more_shared_seeds_unless_studies_is_given(study, tmp_path):
    # A random delay before it starts to learn makes this one's runs scatter.
    (tmp_path / "late.py").write_text(
        "import random, torch\n"
        "class Late(torch.optim.Adam):\n"
        "    wait = None\n"
        "    def step(self):\n"
        "        self.wait = (random.randrange(100) if self.wait is None else self.wait) - 1\n"
        "        return self.wait < 0 and super().step()\n"
    )
    study["config"] = [*QUICK, "step_hint=300"]
    names = "adam=torch.optim.Adam", "twin=torch.optim.Adam", f"late={tmp_path}/late.py:Late"

    def seeds(**flags):
        scores = by_name(algoperf.compare(*names, **study, **flags, hparams="lr=0.007"))
        return {name: len(each["workloads"]["mnist"]["studies"]) for name, each in scores.items()}

    found = seeds()
    assert found["twin"] == 8 < found["late"] == found["adam"] <= 24
    assert set(seeds(studies=8).values()) == {8}


@pytest.mark.usefixtures("unsaved_figures")
def test_by_default_no_algorithm_spends_over_its_budgets(study, monkeypatch):
    assert confirmation.MOST_BUDGETS == 20
    monkeypatch.setattr(confirmation, "MOST_BUDGETS", 14)  # So that eight seeds exceed it.
    study["config"] = [*QUICK, "validation_target_value=0.999", "step_hint=20"]
    scores = algoperf.compare("adamw", "lion", **study)
    for name in ("adamw", "lion"):
        steps = sum(
            x["global_step"] for x in results(study["experiment_dir"], f"{name}/**").values()
        )
        assert 13 * 20 < steps <= 14 * 20
    assert verdicts(scores)["lion"] == ["not enough evidence", None, None, 0]
    assert any("--studies=8 runs the rest" in note for note in scores["notes"])


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stop_in_each_phase_changes_no_number(study, tmp_path, number):
    study |= {"config": [*QUICK, "validation_target_value=null"], "trials": 4, "studies": 3}
    whole = algoperf.compare("nadamw", "muon", **study | {"experiment_dir": tmp_path / "whole"})
    root = study["experiment_dir"]
    command = [sys.executable, "-m", "algoperf", "compare", "nadamw", "muon", *as_flags(study)]
    for phase in (
        "*/calibration/*/point_2",
        "*/calibration/*/seed_1",
        "*/tuning/point_2",
        "*/study_1",
    ):
        with subprocess.Popen(command, env=environment(), start_new_session=True) as process:
            wait_until(lambda: any(root.glob(f"{phase}/*/trial_1")), 300)  # noqa: B023
            os.killpg(process.pid, number)
        assert process.returncode == {signal.SIGINT: 130, signal.SIGKILL: -9}[number]
        with pytest.raises(InputError, match=r"is unfinished\. Go on with: algoperf compare"):
            algoperf.score(root, output_dir=tmp_path / "scores")
    resumed = algoperf.compare("nadamw", "muon", **study)
    assert verdicts(resumed) == verdicts(whole) and resumed["notes"] == whole["notes"]
    assert (root / "report/tuning.csv").read_text() == (
        tmp_path / "whole/report/tuning.csv"
    ).read_text()


@pytest.mark.slow
def test_submitit_gives_the_same_verdict(study, tmp_path, monkeypatch):
    study |= {"trials": 3, "studies": 2}
    here = algoperf.compare("nadamw", "muon", **study | {"experiment_dir": tmp_path / "here"})
    monkeypatch.setattr(slurm, "CLUSTER", "local")
    assert verdicts(algoperf.compare("nadamw", "muon", **study, executor="slurm")) == verdicts(here)
