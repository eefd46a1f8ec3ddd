"""Unlike trials are not set against each other, unless the user asks for that comparison."""

import json
import shutil

import pytest
from generated_logs import (
    edit_json,
    own_trial,
    scored,
    write_logs,
    write_own_logs,
    write_own_trial,
    write_rows,
    write_trial,
)
from support import read_rows

from algoperf import InputError
from algoperf.cli.main import main
from algoperf.definitions import load_definition
from algoperf.definitions.fields import leaves

each_kind = pytest.mark.parametrize("kind", ["plain", "adaptive"])


@pytest.fixture
def logs(tmp_path):
    return tmp_path / "logs"


def mine(logs, **flags):
    return scored(logs, **flags)["submissions"]["mine"]


def record(logs, pattern, **facts):
    paths = list(logs.glob(f"{pattern}/**/meta_data_0.json"))
    assert paths
    for path in paths:
        edit_json(path, **facts)


@pytest.mark.parametrize(
    ("name", "change", "bears_on_steps"),
    [
        ("micro_batches", {"micro_batches": 8}, False),
        ("micro_batches", {"micro_batches": 8, "workload.model.bn_init_scale": 0}, True),
        ("torch_compile", {"torch_compile": True}, False),
        ("count_passes", {"count_passes": False}, False),
        ("hardware", {"cpu_count": 64}, False),
        ("hardware", {"gpu_model_name": "A100", "gpu_count": 4}, False),
        ("precision", {"precision": "tf32"}, False),
        ("precision", {"precision": "bf16"}, True),
        ("definition", {"workload.model.width": 7}, True),
        ("definition", {"workload.data.workers": 7}, False),
        ("data", {"data_fingerprint": "other"}, True),
    ],
)
def test_a_condition_is_refused_in_the_costs_that_it_bears_on(logs, name, change, bears_on_steps):
    record(written := write_own_logs(logs, baseline=80, mine=40), "mine", **change)
    if (batch_norm := "workload.model.bn_init_scale") in change:  # Both sides have that model.
        record(written, "baseline", **{batch_norm: change[batch_norm]})
    with pytest.raises(InputError, match=f"--allow_unequal={name} ") as refusal:
        scored(logs, allow_unequal="trials")
    assert all(str(own_trial(logs, each)) in str(refusal.value) for each in ("mine", "baseline"))
    if bears_on_steps:
        with pytest.raises(InputError, match=f"--allow_unequal={name} "):
            scored(logs, cost="steps")
    else:
        found = mine(logs, cost="steps")
        assert (found["verdict"], found["speedups"]["seconds"]) == ("faster", None)
    content = scored(logs, allow_unequal=[name])
    assert content["submissions"]["mine"]["verdict"] == "faster"
    assert [(each["name"], each["allowed"]) for each in content["unequal"]] == [(name, True)]
    assert f"unequal {name}" in (logs.parent / "out/leaderboard.md").read_text().replace("\\", "")


def test_a_fact_that_changes_no_cost_may_differ(logs):
    record(write_own_logs(logs, baseline=80, mine=40), "mine", **{"workload.timeout_sec": 1})
    assert scored(logs)["unequal"] == []


def test_below_full_scale_the_framework_is_a_condition(logs):
    for run in list(write_own_logs(logs, baseline=80, mine=40).glob("mine/*/*")):
        run.rename(run.with_name("mnist_jax"))
    with pytest.raises(InputError, match="differ in framework on mnist"):
        scored(logs)
    assert mine(logs, cost="examples")["verdict"] == "faster"


def test_each_workload_may_have_its_own_hardware(logs):
    write_logs(logs, {name: {"ogbg": [100], "wmt": [100]} for name in ("baseline", "mine")})
    for trial in logs.glob("*/*/*/trial_1"):
        facts = {"gpu_model_name": trial.parent.name, "gpu_count": 8}
        (trial / "meta_data_0.json").write_text(json.dumps(facts))
    assert scored(logs)["unequal"] == []


@pytest.mark.parametrize("kind", ["compared", "adaptive"])
def test_a_comparison_that_landed_on_two_machines_is_reported_without_seconds(logs, kind):
    record(write_own_logs(logs, kind, baseline=80, mine=40), "mine/study_2", cpu_model_name="new")
    found = mine(logs)
    assert (found["verdict"], found["speedup"]) == ("not enough evidence", None)
    assert "--allow_unequal=hardware" in found["reason"]
    assert found["speedups"]["examples"] == pytest.approx(81.5 / 41.5, rel=1e-3)
    assert mine(logs, allow_unequal="hardware")["verdict"] == "faster"


def write_wmt(logs, name, hit, **meta_data):
    trial = write_rows(logs / name / "wmt_jax/trial_1", [(30, 1, 0), (hit, 9999, 31)], "bleu")
    if meta_data:
        (trial / "meta_data_0.json").write_text(json.dumps(meta_data))


@pytest.mark.parametrize("rules", ["v0.5", "v0.6", "v1.0"])
def test_the_references_logs_of_two_versions_are_refused_under_any_rules(logs, rules):
    write_wmt(logs, "old", 14000, **{"workload.max_allowed_runtime_sec": 48151})
    write_wmt(logs, "new", 15000, **{"workload.max_allowed_runtime_sec": 16114})
    with pytest.raises(InputError, match="differ in the rules of wmt"):
        scored(logs, rules=rules)


def test_logs_that_outlast_the_budget_are_of_other_rules(logs):
    write_wmt(logs, "mine", 40000)
    with pytest.raises(InputError, match="give --rules and --tuning_ruleset"):
        scored(logs)
    assert mine(logs, rules="v0.5")["workloads"]["wmt"]["time"] == 40000
    assert mine(logs, allow_unequal="rules")["workloads"]["wmt"]["time"] is None


@pytest.mark.parametrize(
    ("count", "model", "is_official"),
    [
        (4, "NVIDIA A100-SXM4-40GB", True),
        (4, "NVIDIA A100-SXM4-80GB", False),
        (8, "NVIDIA A100-SXM4-40GB", False),
        (4, "NVIDIA H100", False),
    ],
)
def test_only_the_official_hardware_joins_the_published_entries(logs, count, model, is_official):
    write_wmt(logs, "mine", 900, gpu_count=count, gpu_model_name=model)
    flags = {"with_published": True, "tuning_ruleset": "self", "workloads": "wmt"}
    if is_official:
        assert not scored(logs, **flags)["warnings"]
    else:
        with pytest.raises(InputError, match="4 A100 GPUs of 40 GB for the published"):
            scored(logs, **flags)


@pytest.mark.parametrize(
    ("field", "subject"), [("code", "opt.py"), ("packages", "optax"), ("workload_code", "net.py")]
)
def test_two_versions_of_the_code_need_a_word_from_the_user(logs, field, subject):
    # The first study is of a release that recorded neither, and the second never loaded the file.
    record(write_own_logs(logs, baseline=80, mine=40), "mine/study_1", **{field: {"other": "0"}})
    record(logs, "mine/study_2", **{field: {subject: "1"}})
    assert scored(logs)["unequal"] == []
    record(logs, "mine/study_3", **{field: {subject: "2"}})
    with pytest.raises(InputError, match=rf"(?s)\({subject}\).*study_2.*study_3"):
        scored(logs)
    (asked,) = scored(logs, allow_unequal="code")["unequal"]
    assert [value[0] for value in asked["values"]] == ["1", "2"]
    record(logs, "mine/study_3", allow_code_change=True)
    assert scored(logs)["unequal"] == [asked]


def test_entries_have_their_own_code_but_share_the_workloads(logs):
    record(write_own_logs(logs, baseline=80, mine=40), "mine", code={"a.py": "1"})
    record(logs, "baseline", code={"a.py": "2"}, workload_code={"net.py": "1"})
    assert scored(logs)["unequal"] == []
    record(logs, "mine", workload_code={"net.py": "2"})
    with pytest.raises(InputError, match=r"the code of mnist \(net.py\)"):
        scored(logs)


def test_in_older_logs_only_a_bundled_algorithm_may_have_two_sources(logs):
    record(write_own_logs(logs, nadamw=80, mine=40), "nadamw/study_1", submission_sha256="new")
    versions = scored(logs)["submissions"]["nadamw"]["versions"]
    assert versions == {"submission_sha256": ["nadamw", "new"]}
    record(logs, "mine/study_1", submission_sha256="new")
    with pytest.raises(InputError, match="the code of mine"):
        scored(logs)


@each_kind
def test_the_report_shows_all_versions_what_was_allowed_and_a_missing_schedule(logs, kind):
    write_own_logs(logs, kind, baseline=80, mine=40)
    mended = {"start": 1, "subject": "opt.py", "before": "a" * 64, "after": "b" * 64}
    record(logs, "mine/study_1", algoperf_version="0.7.7", earlier_versions=[mended])
    record(logs, "mine", schedule="unscheduled: it sets its own rate", micro_batches=8)
    found = mine(logs, report=True, allow_unequal="micro_batches")
    assert found["verdict"] == "faster"
    assert found["versions"] == {
        "opt.py": ["a" * 64, "b" * 64],
        "algoperf_version": ["0.1.0", "0.7.7"],
    }
    assert found["conditions"]["schedule"] == ["unscheduled: it sets its own rate"]
    page = (logs.parent / "out/report.html").read_text()
    for text in (f"{'a' * 12}, {'b' * 12}", "0.1.0, 0.7.7", "mine ran unscheduled: it sets"):
        assert text in page
    assert "--allow_unequal=micro_batches" in page
    assert "8 in mine/study_0" in page


@each_kind
def test_seconds_of_two_sittings_give_no_verdict(logs, kind, capsys):
    write_own_logs(logs, kind, baseline=80, mine=40)
    for study in range(4):
        dates = {"started_at": 900 + study, "ended_at": 901 + study}
        edit_json(own_trial(logs, "mine", study) / "result.json", **dates)
    found = mine(logs)
    assert (found["verdict"], found["speedup"]) == ("not enough evidence", None)
    assert found["speedups"]["seconds"] is found["workloads"]["mnist"].get("speedup") is None
    out = logs.parent / "out"
    for cost, verdict in {"seconds": "not enough evidence", "examples": "faster"}.items():
        assert (
            main(["score", str(logs), f"--output_dir={out}", f"--cost={cost}", "--noreport"]) == 0
        )
        files = ((out / name).read_text() for name in ("leaderboard.md", "scores.json"))
        for text in (capsys.readouterr().out, *files):
            assert "not interleaved on mnist" in text and "--cost=examples" in text
        assert read_rows(out / "verdicts.csv")[0]["verdict"] == verdict


def test_at_full_scale_trials_need_not_take_turns(logs):
    write_logs(logs, {"baseline": {"ogbg": [200, 201, 202]}, "mine": {"ogbg": [100, 101, 102]}})
    for began, trial in enumerate(sorted(logs.glob("*/*/*/trial_1"))):
        (trial / "result.json").write_text(json.dumps({"started_at": began, "ended_at": began + 1}))
    assert mine(logs)["verdict"] == "faster"


@each_kind
def test_compiling_again_counts_in_the_score_but_not_in_the_verdict(logs, kind):
    before = mine(write_own_logs(logs, kind, baseline=40, mine=40))
    for study in range(4):
        trial, steps = own_trial(logs, "mine", study), 40 + study
        rows = [(1, 0.1, ""), (39, 0.5, 0), (steps, 0.877, 30)]
        lines = [f"{n},{n + (lost or 0)},{32 * n},{32 * n},{x},{lost}\n" for n, x, lost in rows]
        columns = "global_step,score,examples,model_examples,validation/accuracy"
        text = "".join([f"{columns},accumulated_resume_time\n", *lines])
        (trial / "eval_measurements.csv").write_text(text)
        edit_json(trial / "result.json", time_to_target=steps + 30)
    after = mine(logs)
    assert (after["speedup"], after["verdict"]) == (1, before["verdict"])
    assert after["workloads"]["mnist"]["time"] == 71.5
    assert after["score"] < before["score"]


@each_kind
def test_studies_from_one_seed_are_one_observation(logs, kind):
    record(write_own_logs(logs, kind, baseline=80, mine=40), "mine", rng_seed=5)
    found = mine(logs)
    assert (found["verdict"], found["score_interval"]) == ("not enough evidence", None)
    assert "repeat a seed" in found["reason"]
    assert found["workloads"]["mnist"]["interval"] is None


def test_a_lead_that_had_more_trials_is_no_verdict(logs):
    once, twice = [200, 201, 202], [[100 + n, 300] for n in range(3)]
    write_logs(logs, {"baseline": {"ogbg": once}, "mine": {"ogbg": twice}})
    assert mine(logs)["verdict"] == "not enough evidence"
    assert "had more trials" in scored(logs, baseline="mine")["submissions"]["baseline"]["reason"]
    assert mine(logs, allow_unequal="trials")["verdict"] == "faster"
    write_logs(logs, {"baseline": {"ogbg": [[time, 900, 900] for time in once]}})
    assert mine(logs)["verdict"] == "faster"


def test_a_trial_that_was_run_twice_is_refused(logs):
    for month in (1, 2):
        write_trial(logs / f"mine-2025-0{month}-02-03-04-05/ogbg_jax/trial_1", "ogbg", 100)
    with pytest.raises(InputError, match="are the same trial"):
        scored(logs)


@pytest.mark.parametrize(
    ("optimizers", "are_studies"),
    [
        ({"nadamw": None, "lion": None}, False),
        ({"nadamw": "nadamw", "lion": "lion"}, False),
        ({"run_1": "nadamw", "run_2": "lion"}, False),
        ({"monday": "lion", "tuesday": "lion"}, True),
        ({"seed1": None, "seed12": None}, True),
    ],
)
def test_only_repeats_of_one_algorithm_are_its_studies(logs, optimizers, are_studies):
    for name, optimizer in optimizers.items():
        trial = write_own_trial(logs / "sweep" / name / "mnist_pytorch/trial_1", 40)
        if optimizer:
            (trial / "flags_0.json").write_text(json.dumps({"optimizer": optimizer}))
    if are_studies:
        studies = scored(logs)["submissions"]["sweep"]["workloads"]["mnist"]["studies"]
        assert studies.keys() == optimizers.keys()
    else:
        with pytest.raises(InputError, match="would be studies of sweep"):
            scored(logs)
        assert scored(logs / "sweep")["submissions"].keys() == optimizers.keys()


@each_kind
def test_no_output_names_the_user_or_an_absolute_path(tmp_path, kind, monkeypatch, caplog):
    monkeypatch.setenv("HOME", str(home := tmp_path / "Ada Lovelace"))
    monkeypatch.setenv("LOGNAME", "alovelace")
    logs = write_own_logs(home / "my runs", kind, baseline=80, mine=40, broken=40)
    (logs / "notes").mkdir()
    (own_trial(logs, "broken") / "meta_data_0.json").write_text("{")
    shutil.rmtree(own_trial(logs, "broken", 1))
    mended = {"start": 1, "subject": f"{home}/lib/opt.py", "before": "1", "after": "2"}
    record(logs, "mine", earlier_versions=[mended], schedule="unscheduled: see /opt/alovelace/a.py")
    record(logs, "mine", overrides={"data.path": "/scratch/alovelace"})
    if kind == "adaptive":
        command = (
            f"algoperf compare '{home}/a.py:A' b=../alovelace/b.py ./c.py --data_dir=~alovelace/d"
        )
        edit_json(logs / "comparison.json", command=f"{command} '--experiment_dir={logs}'")
    content = scored(logs, report=True, allow_unequal="definition")
    for path in filter(lambda each: each.is_file(), (home / "out").rglob("*")):
        text = path.read_bytes().lower()
        assert b"lovelace" not in text and str(tmp_path).lower().encode() not in text, path
    assert content["skipped"][0].startswith("notes ")
    assert read_rows(home / "out/mine_summary.csv")[0]["folder"].startswith("mine/study_0/")
    assert str(logs / "notes") in caplog.text
    if kind == "adaptive":
        assert content["command"] == (
            "algoperf compare 'a.py:A' b=b.py ./c.py --data_dir=d '--experiment_dir=my runs'"
        )


@pytest.fixture
def ours(logs):
    """Studies on the official hardware, which need about 500 steps and 100 s."""
    facts = dict(leaves(load_definition("wmt").to_dict(), "workload."))
    facts |= {"format_version": 1, "scale": "full", "rules": "v1.0", "tuning_ruleset": "self"}
    facts |= {"gpu_count": 4, "gpu_model_name": "NVIDIA A100-SXM4-40GB"}
    for study in range(4):
        rows = [(30, 1, 0), (99, 499, 30), (100 + study, 500 + study, 31)]
        trial = write_rows(logs / f"mine/study_{study}/wmt_jax/trial_1", rows, "bleu")
        (trial / "meta_data_0.json").write_text(json.dumps(facts))
    return logs


def test_our_logs_meet_the_references_in_steps(ours):
    write_logs(ours, {"baseline": {"wmt": [100, 100.1, 100.2, 100.3]}})
    content = scored(ours)
    found = content["submissions"]["mine"]
    assert (content["cost"], found["verdict"]) == ("steps", "faster")
    assert found["speedups"] == {"seconds": None, "steps": pytest.approx(1001.5 / 501.5)}
    with pytest.raises(InputError, match=r"differ in the harness.*--cost=steps"):
        scored(ours, cost="seconds")
    assert mine(ours, cost="seconds", allow_unequal="harness")["speedup"] is None


def test_our_seconds_get_no_verdict_among_the_published_entries(ours):
    flags = {"with_published": True, "workloads": "wmt"}
    with pytest.raises(InputError, match=r"differ in the harness.*entries' logs beside yours"):
        scored(ours, **flags)
    content = scored(ours, **flags, allow_unequal="harness")
    found = content["submissions"]["mine"]
    assert (found["speedup"], found["verdict"]) == (None, "not enough evidence")
    assert "unequal harness" in content["development"]


def test_the_references_scoring_command_works(logs, tmp_path):
    write_logs(logs, {name: {"wmt": [20_000]} for name in ("a", "b", "c")})
    flags = [f"--submission_directory={logs}", f"--output_dir={tmp_path}/out", "--nostrict"]
    flags += ["--compute_performance_profiles", "--self_tuning_ruleset", "--exclude_submissions=c"]
    assert main(["score", *flags, "--noreport"]) == 0
    content = json.loads((tmp_path / "out/scores.json").read_text())
    assert (content["tuning_ruleset"], len(content["submissions"])) == ("self", 2)
    assert (tmp_path / "out/performance_profile_score.csv").exists()
    assert main(["score", str(logs), *flags]) == main(["score"]) == 2
