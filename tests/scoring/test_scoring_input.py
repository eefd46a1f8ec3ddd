"""What scoring makes of real runs, of untidy folders, and of files that people have saved again."""

import json
import shutil
from math import inf

import pytest
from generated_logs import (
    edit_json,
    field,
    own_trial,
    scored,
    write_logs,
    write_own_trial,
    write_rows,
    write_trial,
)
from support import DATA_DIR, eval_rows, python, read_json, read_rows

import algoperf
from algoperf import InputError

EVALS = "eval_measurements.csv"


@pytest.fixture
def logs(tmp_path):
    return tmp_path / "logs"


@pytest.fixture(scope="module")
def real_runs(tmp_path_factory):
    """The folder and the runner's own results: two studies each of two learning rates."""
    folder, results = tmp_path_factory.mktemp("runs"), {}
    point = read_json(algoperf.files.bundled("submissions") / "nadamw/tuning_search_space.json")[0]
    for study in range(2):
        for name, rate in {"nadamw": 0.01, "timid": 1e-6}.items():
            (folder / "space.json").write_text(json.dumps([point | {"learning_rate": rate}]))
            (results[name, study],) = algoperf.run(
                framework="pytorch",
                workload="mnist",
                scale="mini",
                data_dir=DATA_DIR,
                experiment_dir=folder / "logs",
                experiment_name=f"{name}/study_{study}",
                tuning_search_space=folder / "space.json",
                rng_seed=study,
                save_checkpoints=False,
            )
    return folder / "logs", results


@pytest.fixture
def ours(real_runs, logs):
    return shutil.copytree(real_runs[0], logs)


def first_trial(logs, name="nadamw"):
    return logs / name / "study_0" / "mnist_pytorch" / "trial_1"


def test_the_scorer_and_the_runner_agree(ours, real_runs):
    content, results = scored(ours), real_runs[1]
    assert (content["scale"], content["baseline"]) == ("mini", "nadamw")
    assert (content["warnings"], content["skipped"]) == ([], [])
    assert "mini scale" in content["development"]
    hit, miss = (field(content, "workloads")[name]["mnist"] for name in ("nadamw", "timid"))
    assert hit["studies"] == {f"study_{n}": results["nadamw", n].time_to_target for n in range(2)}
    steps = sum(results["nadamw", n].steps_to_target for n in range(2)) / 2
    assert hit["costs"] == {"seconds": hit["time"], "steps": steps, "examples": 32 * steps}
    assert min(hit["time_split"].values()) > 0
    assert sum(hit["time_split"].values()) == pytest.approx(hit["time"])
    assert miss["best_value"] == max(results["timid", n].best_value for n in range(2))

    # At mini scale, a miss costs what the trial spent.
    last = [eval_rows(results["timid", n].folder)[-1] for n in range(2)]
    spent = {"seconds": "score", "steps": "global_step", "examples": "examples"}
    assert field(content, "speedups")["timid"] == pytest.approx(
        {cost: hit["costs"][cost] * 2 / (last[0][c] + last[1][c]) for cost, c in spent.items()}
    )


@pytest.mark.parametrize(("evals", "cost"), [(2, "examples"), (1, "steps")])
def test_a_trial_that_diverges_early_is_not_cheap(ours, evals, cost):
    """After one eval it has no pace of its own to be charged at."""
    before = field(scored(ours, cost=cost), "speedup")["timid"]
    for folder in ours.glob("timid/*/*/trial_1"):
        lines = (folder / EVALS).read_text().splitlines(keepends=True)
        (folder / EVALS).write_text("".join(lines[: 1 + evals]))
        edit_json(folder / "result.json", outcome="diverged")
    assert field(scored(ours, cost=cost), "speedup")["timid"] == pytest.approx(before)


@pytest.mark.parametrize("outcome", ["diverged", "budget_spent"])
def test_a_trial_that_ends_before_any_eval_is_a_miss(ours, outcome):
    (first_trial(ours) / EVALS).unlink()
    edit_json(
        first_trial(ours) / "result.json", outcome=outcome, time_to_target=None, global_step=1
    )
    content = scored(ours, report=True)
    assert content["submissions"]["nadamw"]["workloads"]["mnist"]["studies"]["study_0"] is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scale": "smoke"}, "differ in scale"),
        ({"rules": "v0.6"}, "differ in rules"),
        ({"tuning_ruleset": "self"}, "differ in tuning_ruleset"),
        ({"overrides": {"model.width": 8}}, "differ in the overrides of mnist"),
        ({"data_fingerprint": "other"}, "differ in the data of mnist"),
        ({"workload.validation_target_value": 0.5}, "differ in the target of mnist"),
        ({"workload.step_hint": 5}, "differ in the budget of mnist"),
        ({"workload.data.set": "other"}, "differ in the data.set of mnist"),
        ({"format_version": 2}, "Upgrade algoperf"),
    ],
)
def test_unlike_results_are_refused_together(ours, change, message):
    edit_json(first_trial(ours, "timid") / "meta_data_0.json", **change)
    with pytest.raises(InputError, match=message) as refusal:
        scored(ours)
    assert str(first_trial(ours, "timid")) in str(refusal.value)
    assert list(scored(ours, exclude_submissions="timid")["submissions"]) == ["nadamw"]


def test_mini_results_do_not_mix_with_full_ones(ours):
    with pytest.raises(InputError, match="at mini scale cannot be placed"):
        scored(ours, with_published=True)
    with pytest.raises(InputError, match=r"was run with --rules=v1\.0"):
        scored(ours, rules="v0.5")
    write_logs(ours, {"theirs": {"mnist": [10]}})
    with pytest.raises(InputError, match="differ in scale"):
        scored(ours)


def test_a_copied_study_and_an_unfinished_trial_get_warnings(ours):
    shutil.copytree(ours / "nadamw" / "study_0", ours / "nadamw" / "study_2")
    (first_trial(ours, "timid") / "result.json").unlink()
    unfinished, copied = scored(ours)["warnings"]
    assert "have not finished" in unfinished
    assert "repeat another's seed" in copied


def test_the_references_meta_data_is_read_too(logs):
    folder = write_trial(logs / "a" / "ogbg_jax" / "trial_1", "ogbg", 100)
    facts = {"workload.max_allowed_runtime_sec": 18477, "gpu_model_name": "V100", "gpu_count": 8}
    (folder / "meta_data_0.json").write_text(json.dumps(facts))
    (folder / "flags_0.json").write_text(json.dumps({"tuning_ruleset": "self"}))
    content = scored(logs, rules="v0.5")
    assert content["tuning_ruleset"] == "self"
    assert field(content, "conditions")["a"]["hardware"] == ["8 x V100"]
    assert not content["warnings"]


def test_timestamps_frameworks_and_a_missing_study_level(logs):
    for folder, workload in {
        "muon_jax-2025-01-02-03-04-05/ogbg_jax": "ogbg",
        "muon_jax-2025-02-02-03-04-05/wmt_jax": "wmt",
        "both/study_0/ogbg_jax": "ogbg",
        "both/study_0/ogbg_pytorch": "ogbg",
    }.items():
        write_trial(logs / folder / "trial_1", workload, 100)
    content = scored(logs)
    assert field(content, "targets_reached") == {
        "muon_jax": 2,
        "both (jax)": 1,
        "both (pytorch)": 1,
    }
    assert "differ in framework" in content["warnings"][0]
    assert list(scored(logs / "both", exclude_submissions="both (jax)")["submissions"]) == [
        "both (pytorch)"
    ]


def test_lists_choose_submissions_and_workloads(logs):
    write_logs(logs, {name: {"ogbg": [100], "wmt": [100]} for name in ("adam", "lion", "muon")})
    content = scored(logs, include_submissions="adam, muon", workloads=["wmt"], baseline="muon")
    assert field(content, "verdict") == {"adam": "not enough evidence", "muon": "baseline"}
    assert list(content["workloads"]) == ["wmt"]
    for flag in ("include_submissions", "exclude_submissions", "baseline"):
        with pytest.raises(InputError, match="Did you mean 'lion'"):
            scored(logs, **{flag: "loin"})


def test_results_among_the_logs_are_not_taken_for_a_submission(logs):
    write_logs(logs, {"a": {"ogbg": [100]}})
    scored(logs, output_dir=logs / "results")
    assert not scored(logs)["skipped"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text.partition("\n")[0], "has no rows"),
        (lambda text: text.replace("score", "time"), "has no column score"),
        (lambda text: text.replace("accuracy", "loss"), "has no column validation/accuracy"),
        (lambda text: text.replace("0.5,", "good,"), "line 2: validation/accuracy is 'good'"),
        (lambda text: text.replace("1,1.5", "1,-1.5"), "line 2: score must be"),
        (lambda text: text.replace(".", ","), "commas both within numbers and between them"),
        (lambda text: text.replace("2000,", "2.001,"), "line 3: global_step is '2.001'"),
        (lambda text: text.replace("2000,", "2.000,"), "line 3: global_step is '2.000'"),
        (lambda text: text.replace("2000,", '"2,000",'), "line 3: global_step is '2,000'"),
        (lambda text: text[:-6], "line 3: the last row is cut off"),
        (lambda text: text.replace(",100", "").replace(",validation/num_examples", "")[:-2], "end"),
    ],
)
def test_a_damaged_file_is_named_and_skipped(logs, damage, cause):
    write_rows(logs / "a" / "mnist_jax" / "trial_1", [(9, 1, 0.98)])
    path = write_rows(logs / "a/mnist_jax/trial_2", [(1.5, 1, 0.5), (2.5, 2000, 0.985)]) / EVALS
    path.write_text(damage(path.read_text()))
    content = scored(logs)
    (message,) = content["skipped"]
    assert message.startswith(str(path.relative_to(logs)))
    assert cause in message
    assert content["submissions"]["a"]["workloads"]["mnist"]["time"] == 9
    with pytest.raises(InputError, match=cause):
        scored(logs, strict=True)


def test_the_rows_before_a_torn_one_still_count(logs):
    path = write_rows(logs / "a" / "mnist_jax" / "trial_1", [(9, 1, 0.98)]) / EVALS
    path.write_text(path.read_text() + "2,1")
    assert scored(logs)["submissions"]["a"]["workloads"]["mnist"]["time"] == 9


def test_a_long_last_number_needs_no_line_end(logs):
    path = write_rows(logs / "a" / "mnist_jax" / "trial_1", []) / EVALS
    path.write_text("global_step,score,validation/accuracy\n1,9,0.9812345678")
    assert scored(logs)["submissions"]["a"]["workloads"]["mnist"]["time"] == 9


def test_a_column_without_values_gets_a_warning(logs):
    write_rows(logs / "a" / "mnist_jax" / "trial_1", [(1, 1, ""), (2, 2, "")])
    (warning,) = scored(logs)["warnings"]
    assert "no value of the target's metric" in warning


@pytest.mark.parametrize(
    "stray",
    ["notes", "a/study_0/trial_1", "a/study_0/ogbg_jax/old", "a/study_0/ogbg_jax/trial_7"],
)
def test_a_stray_folder_is_named_and_skipped(logs, stray):
    (write_logs(logs, {"a": {"ogbg": [100]}}) / stray).mkdir()
    content = scored(logs)
    assert field(content, "score") == {"a": 1}
    (message,) = content["skipped"]
    assert message.startswith(f"{stray} ")
    with pytest.raises(InputError, match=stray):
        scored(logs, strict=True)


def german(text):
    return text.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace(",", ";").encode(),
        lambda text: german(text).encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\n\n,,,\n").encode(),
        lambda text: text.replace(",", "\t").encode(),
        lambda text: text.rstrip().encode(),
        lambda text: ("sep=;\n" + german(text)).replace("\n", "\r\n;;;\r\n").encode("utf-8-sig"),
        lambda text: "".join(
            ",".join(f'"{cell}"' for cell in line.split(";")) + "\n"
            for line in german(text).split()
        ).encode(),
    ],
)
def test_files_from_a_spreadsheet_give_the_same_results(logs, save):
    write_logs(logs, {"a": {"wmt": [1234.5, 1300.25]}, "b": {"wmt": [2000.5, inf]}})
    expected = scored(logs)
    for path in logs.rglob(EVALS):
        path.write_bytes(save(path.read_text()))
    assert scored(logs) == expected


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "name", [EVALS, "meta_data_0.json", "flags_0.json", "hparams.json", "result.json"]
)
def test_a_log_in_utf_16_stops_the_scoring_instead_of_counting_as_a_miss(logs, name, encoding):
    trial = write_rows(logs / "a/mnist_jax/trial_1", [(9, 1, 0.98)])
    write_rows(logs / "a/mnist_jax/trial_2", [(20, 1, 0.98)])
    for stem in ("meta_data_0", "flags_0", "hparams", "result"):
        (trial / f"{stem}.json").write_text('{"note": 1}')
    assert scored(logs)["submissions"]["a"]["workloads"]["mnist"]["time"] == 9
    (trial / name).write_text((trial / name).read_text(), encoding=encoding)
    with pytest.raises(InputError, match=f"{trial / name}.*Save it as UTF-8"):
        scored(logs)


def test_a_metric_may_have_capitals_in_its_name(logs):
    trial = write_own_trial(own_trial(logs, "a"), 40, **{"workload.target_metric_name": "F1"})
    (trial / EVALS).write_text((trial / EVALS).read_text().replace("accuracy", "F1"))
    assert scored(logs)["submissions"]["a"]["workloads"]["mnist"]["time"] == 40


def test_the_command_prints_the_verdict_and_loads_no_framework(logs, tmp_path):
    write_logs(logs, {"baseline": {"ogbg": [200, 201, 202]}, "[b]mine": {"ogbg": [100, 101, 102]}})
    (logs / "notes").mkdir()
    script = (
        "import sys; sys.modules.update(torch=None, jax=None, tensorflow=None, pandas=None); "
        "import algoperf.cli.main as m; sys.exit(m.main())"
    )
    finished = python("-c", script, "score", logs, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    assert "Development result" in finished.stdout
    assert "[b]mine is faster than baseline: speed-up 1.99" in finished.stdout
    assert finished.stdout.count("[b]mine") == 3
    assert str(logs / "notes") in finished.stderr
    assert (tmp_path / "scoring_results" / "report.html").exists()
    assert read_rows(tmp_path / "scoring_results" / "scores.csv")[0]["submission"] == "[b]mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Write `algoperf score DIR`"),
        (["absent"], "absent is not a folder"),
        (["empty"], "holds no trial"),
        (["logs", "--cost=second"], "Did you mean 'seconds'?"),
        (["logs", "--strict"], "--strict refuses"),
        (["logs", "--output_dir=file"], "--output_dir: cannot use file"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(logs, tmp_path, arguments, message):
    write_logs(logs, {"a": {"ogbg": [100]}})
    (tmp_path / "empty").mkdir()
    (tmp_path / "file").touch()
    finished = python("-m", "algoperf", "score", *arguments, cwd=tmp_path)
    assert finished.returncode == 2
    assert message in finished.stderr
    assert "Traceback" not in finished.stderr
    assert not (tmp_path / "scoring_results").exists()
