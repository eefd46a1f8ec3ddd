"""A trial whose log does not show how it ended scores as a miss, and gives no verdict."""

import json
import shutil
from math import inf

import pytest
from generated_logs import (
    cut_off,
    edit_json,
    field,
    own_trial,
    scored,
    write_logs,
    write_own_logs,
    write_own_trial,
    write_rows,
)
from support import read_rows

from algoperf import InputError
from algoperf.cli.main import main

EVALS = "eval_measurements.csv"
each_kind = pytest.mark.parametrize("kind", ["plain", "adaptive"])


@pytest.fixture
def logs(tmp_path):
    return tmp_path / "logs"


def mine(logs, **flags):
    return scored(logs, **flags)["submissions"]["mine"]


def emptied(trial):
    shutil.rmtree(trial)
    trial.mkdir()


MISHAPS = {
    "crashed": lambda trial: cut_off(trial, "failed"),
    "crashed at once": lambda trial: cut_off(trial, "failed", evals=0),
    "killed": cut_off,
    "killed before an eval": lambda trial: cut_off(trial, evals=0),
    "killed before any file": emptied,
    "killed before its folder": shutil.rmtree,
    "step limit": lambda trial: cut_off(trial, "max_global_steps"),
    "time limit": lambda trial: cut_off(trial, "max_time_sec"),
    "rows lost": lambda trial: (trial / EVALS).write_text((trial / EVALS).read_text()[:-9]),
    "evals unreadable": lambda trial: (trial / EVALS).write_bytes(b"\0" * 99),
    "meta data unreadable": lambda trial: (trial / "meta_data_0.json").write_text("{"),
    "meta data lost": lambda trial: (trial / "meta_data_0.json").unlink(),
}


@each_kind
@pytest.mark.parametrize("victim", ["mine", "baseline"])
@pytest.mark.parametrize("mishap", MISHAPS)
def test_one_unfinished_trial_stays_in_the_median_and_stops_the_verdict(logs, kind, victim, mishap):
    typical = {"baseline": 80, "mine": 40}
    write_own_logs(logs, kind, **typical)
    MISHAPS[mishap](own_trial(logs, victim))
    found = scored(logs)["submissions"]
    result = found[victim]["workloads"]["mnist"]
    assert (result["time"], result["incomplete"]) == (typical[victim] + 2.5, True)
    assert found["mine"]["verdict"] == "incomplete"
    assert f"trials of {victim}" in found["mine"]["reason"]
    assert found["mine"]["speedup"] is found["mine"]["speedup_interval"] is None
    assert found["mine"]["score_interval"] is None
    assert set(found["mine"]["speedups"].values()) == {None}


@each_kind
def test_every_output_calls_an_entry_that_crashed_incomplete(logs, kind, capsys):
    write_own_logs(logs, kind, baseline=80, mine=40, sound=20)
    for study in range(4):
        cut_off(own_trial(logs, "mine", study), "failed")
    out = logs.parent / "out"
    assert main(["score", str(logs), f"--output_dir={out}"]) == 0
    names = ["leaderboard.md", "leaderboard.tex", "verdicts.csv", "scores.json", "report.html"]
    names += ["figures/speedups.svg", *["speedups.csv", "by_workload.md"] * (kind == "adaptive")]
    for text in (capsys.readouterr().out, *((out / name).read_text() for name in names)):
        assert "incomplete" in text
        assert "slower" not in text.replace(".slower {", "")
    verdicts = {row["submission"]: row["verdict"] for row in read_rows(out / "verdicts.csv")}
    assert verdicts == {"baseline": "baseline", "mine": "incomplete", "sound": "faster"}
    assert {row["incomplete"] for row in read_rows(out / "mine_summary.csv")} == {"True"}
    assert read_rows(out / "scores.csv")[-1] == {"submission": "mine", "score": "0.0"}


@each_kind
def test_divergence_is_a_real_miss(logs, kind):
    write_own_logs(logs, kind, baseline=40, mine=40)
    for study in range(4):
        cut_off(own_trial(logs, "mine", study), "diverged")
    assert mine(logs)["verdict"] == "slower"


@each_kind
def test_a_trial_that_crashed_after_the_target_has_its_time(logs, kind):
    expected = mine(write_own_logs(logs, kind, baseline=80, mine=40))
    cut_off(own_trial(logs, "mine", 1), "failed", evals=4)
    (own_trial(logs, "mine", 0) / "result.json").write_text("{")
    assert mine(logs) == expected
    assert expected["verdict"] == "faster"


def test_a_pruned_trial_is_a_miss_only_in_the_costs_in_which_it_was_outrun(logs):
    write_own_logs(logs, baseline=80, mine=60)
    pruned = write_own_trial(own_trial(logs, "mine", number=2), inf, slowness=2)
    cut_off(pruned, "max_time_sec")  # After 50 steps and 100 seconds.
    found = mine(logs, allow_unequal="trials")
    assert (found["verdict"], found["speedups"]["steps"]) == ("faster", None)
    assert mine(logs, cost="steps")["verdict"] == "incomplete"


def test_a_comparison_that_was_stopped_between_trials_is_incomplete(logs):
    write_own_logs(logs, "compared", baseline=80, mine=40)
    edit_json(logs / "comparison.json", is_finished=False)
    assert mine(logs)["verdict"] == "incomplete"


def test_a_workload_that_was_not_run_scores_as_a_miss_but_gives_no_speedup(logs):
    times = [100, 101, 102]
    write_logs(logs, {"baseline": {"ogbg": times, "wmt": times}, "mine": {"ogbg": times}})
    found = mine(logs)
    assert (found["verdict"], found["speedup"], found["score"]) == ("incomplete", None, 0.5)
    assert "mine was not run on wmt" in found["reason"]
    assert found["official_speedup"] == pytest.approx((101 / 16115) ** 0.5)


def evals(until, period=650):
    return [(seconds, 5 * seconds, 20) for seconds in range(30, until, period)]


@pytest.mark.parametrize(
    ("rows", "verdict"),
    [
        (evals(16114), "slower"),
        (evals(16114, period=3300), "slower"),
        ([*evals(3000), (3500, 17500, "nan")], "slower"),
        ([*evals(9000), (9500, 120000, 20)], "slower"),
        (evals(15000), "incomplete"),
        ([(30, 1, 0), (9000, 45000, 20)], "incomplete"),
        ([(30, 1, 0)], "incomplete"),
        ([(30, 1, ""), (16100, 9, "")], "incomplete"),
    ],
    ids=["whole", "rare evals", "diverged", "step hint", "cut", "one gap", "one eval", "no values"],
)
def test_the_last_eval_tells_how_a_trial_of_the_reference_ended(logs, rows, verdict):
    write_logs(logs, {"baseline": {"wmt": [1000, 1010]}})
    for study in range(2):
        write_rows(logs / f"mine/study_{study}/wmt_jax/trial_1", rows, "bleu")
    assert mine(logs)["verdict"] == verdict


def test_a_user_can_say_that_a_trial_of_the_reference_stopped_itself(logs):
    write_logs(logs, {"baseline": {"wmt": [1000, 1010]}})
    for study in range(2):
        trial = write_rows(logs / f"mine/study_{study}/wmt_jax/trial_1", evals(9000), "bleu")
        (trial / "result.json").write_text(json.dumps({"outcome": "training_complete"}))
    assert mine(logs)["verdict"] == "slower"


def test_a_hit_after_the_budget_is_a_miss(logs):
    write_rows(logs / "mine/wmt_jax/trial_1", [(30, 1, 0), (16120, 9, 31)], "bleu")
    result = mine(logs)["workloads"]["wmt"]
    assert (result["time"], result["incomplete"]) == (None, False)


@pytest.mark.parametrize("name", ["baseline", "nadamw"])
def test_an_unreadable_baseline_gives_way_to_no_other_entry(logs, name):
    write_logs(logs, {each: {"ogbg": [100, 101]} for each in ("adam", name, "mine")})
    for path in (logs / name).rglob(EVALS):
        path.write_text("")
    content = scored(logs)
    assert field(content, "verdict") == {name: "baseline"} | dict.fromkeys(
        ("adam", "mine"), "incomplete"
    )
    for run in (logs / name).glob("*/ogbg_jax"):
        shutil.rmtree(run)
    with pytest.raises(InputError, match=f"The baseline {name} has no trial"):
        scored(logs)
    assert scored(logs, exclude_submissions=name)["baseline"] == "adam"


def test_a_comparison_keeps_its_baseline(logs):
    write_own_logs(logs, "adaptive", first=80, mine=40)
    (logs / "first/tuning.json").unlink()
    with pytest.raises(InputError, match="The baseline first has no trial"):
        scored(logs)
