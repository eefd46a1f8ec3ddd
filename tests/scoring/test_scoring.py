"""The official score: by hand, by its properties, and against the published leaderboards."""

import json
import math
import tarfile
from math import inf

import numpy as np
import pytest
from generated_logs import NINE, field, scored, write_logs, write_rows, write_trial
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import read_json, read_rows, shared

from algoperf import InputError
from algoperf.rules import RULES
from algoperf.scoring import official
from algoperf.scoring.published import SUFFIX, published_entries

times = st.one_of(st.just(inf), st.floats(1, 10), st.integers(1, 8).map(float))
pools = arrays(float, (3, 5), elements=times)
a_few = settings(max_examples=12, phases=[Phase.generate])  # Each writes files.


@pytest.fixture
def logs(tmp_path):
    return tmp_path / "logs"


@pytest.fixture(scope="module")
def competition(tmp_path_factory):
    folder = tmp_path_factory.mktemp("competition")
    with tarfile.open(shared("leaderboard/v0.5-logs.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize(
    ("ruleset", "count", "moved"), [("external", 11, {"lawa_ema": 0.3434}), ("self", 6, {})]
)
def test_the_first_competition_gets_its_published_scores(competition, ruleset, count, moved):
    entries = read_json(shared("reference/published_times.json"))["v0.5"][ruleset]
    published = {name: entry["published_score"] for name, entry in entries.items()}
    assert len(published) == count
    for as_published, expected in ((True, published), (False, published | moved)):
        content = scored(
            competition / f"{ruleset}_tuning",
            rules="v0.5",
            tuning_ruleset=ruleset,
            as_published=as_published,
        )
        assert {name: round(x, 4) for name, x in field(content, "score").items()} == expected
        assert not content["development"]
    for name, entry in entries.items():
        ours = content["submissions"][name]["workloads"]
        assert {w: ours[w]["time"] for w in entry["seconds"]} == pytest.approx(
            entry["seconds"], abs=0.006
        )


def test_the_bundled_entries_are_the_published_ones():
    source = read_json(shared("reference/published_times.json"))
    for rules in RULES:
        for ruleset, entries in source[rules].items():
            assert published_entries(rules, ruleset) == {
                name + SUFFIX: (
                    entry["framework"],
                    entry["published_score"],
                    {workload: time or inf for workload, time in entry["seconds"].items()},
                )
                for name, entry in entries.items()
            }


@pytest.mark.parametrize(
    ("rules", "ruleset"),
    [("v0.5", "external"), ("v0.5", "self"), ("v0.6", "external"), ("v1.0", "self")],
)
def test_a_newcomer_who_misses_leaves_the_published_scores_as_they_are(logs, rules, ruleset):
    write_logs(logs, {"mine": {"ogbg": [inf]}})
    content = scored(logs, rules=rules, tuning_ruleset=ruleset, with_published=True)
    expected = field(content, "published_score") | {"mine": 0}
    if (rules, ruleset) == ("v0.5", "external"):
        expected["lawa_ema (published)"] = 0.3434  # The bundled times are the fastest trials'.
    assert {name: round(x, 4) for name, x in field(content, "score").items()} == expected
    assert "MLCommons" in content["credit"]
    assert "MLCommons" in (logs.parent / "out" / "leaderboard.tex").read_text()


def test_one_run_is_placed_on_the_leaderboard(logs):
    write_logs(logs, {"mine": {name: [100] for name in NINE}})
    content = scored(logs, tuning_ruleset="self", with_published=True)
    mine = content["submissions"]["mine"]
    assert (mine["rank"], mine["score"], len(content["submissions"])) == (1, 1, 18)
    assert content["baseline"] == "nadamw (published)"
    assert (mine["verdict"], mine["speedup"] > 1) == ("not enough evidence", True)
    with pytest.raises(InputError, match="published for self tuning only"):
        scored(logs, with_published=True)


def test_the_csv_files_of_a_pool_that_is_scored_by_hand(logs):
    write_logs(
        logs,
        {
            "baseline": {"ogbg": [[900, 200], [100, inf], [inf, inf]], "wmt": [300, 500]},
            "mine": {"ogbg": [100, 100, 100], "wmt": [100, inf]},
        },
    )
    write_logs(logs, {"mine": {"fastmri": [inf]}})
    content = scored(logs)
    out = logs.parent / "out"
    assert read_rows(out / "time_to_targets.csv") == [
        {"submission": "baseline", "fastmri": "inf", "ogbg": "200.0", "wmt": "400.0"},
        {"submission": "mine", "fastmri": "inf", "ogbg": "100.0", "wmt": "inf"},
    ]
    # A ratio of 2 is the 34th of 100 points: 66 whole intervals, and half of the one before.
    scores = {row["submission"]: float(row["score"]) for row in read_rows(out / "scores.csv")}
    assert scores == pytest.approx({"baseline": (1 + 66.5 / 99) / 3, "mine": 1 / 3})
    profile = read_rows(out / "performance_profile_score.csv")[0]
    assert len(profile) == 101
    assert (float(profile["1.0"]), float(profile["4.0"])) == (1 / 3, 2 / 3)
    summary = read_rows(out / "baseline_summary.csv")
    assert [row["seconds_to_target"] for row in summary[:4]] == ["900.0", "200.0", "100.0", "inf"]
    assert (len(summary), summary[0]["hparams.learning_rate"]) == (8, "0.1")
    # A miss costs the budget and a second: both miss fastmri, and mine misses wmt.
    speedup = field(content, "official_speedup")["mine"]
    assert speedup == pytest.approx((2 * 400 / 16115) ** (1 / 3))
    assert content["development"] == ["scored over the 3 workloads present"]


def test_a_value_equal_to_the_target_reaches_it_and_no_value_does_not(logs):
    rows = [(1, 1, ""), (2, 2, "nan"), (3, 3, 0.9699), (4, 4, 0.97), (5, 5, 0.99)]
    write_rows(logs / "a" / "mnist_jax" / "trial_1", rows)
    assert scored(logs)["submissions"]["a"]["workloads"]["mnist"]["time"] == 4


def test_as_published_takes_the_earliest_row_and_the_default_the_fastest_trial(logs):
    run = logs / "a" / "mnist_jax"
    write_rows(run / "trial_1", [(1, 1, 0.1), (2, 2, 0.2), (3, 3, 0.98)])
    write_rows(run / "trial_2", [(1, 1, 0.1), (9, 2, 0.98)])
    write_rows(run / "trial_3", [(1, 1, 0.1), (8, 2, 0.98)])
    for as_published, expected in ((False, 3), (True, 8)):
        content = scored(logs, as_published=as_published)
        assert content["submissions"]["a"]["workloads"]["mnist"]["time"] == expected


def test_the_held_out_rules_apply_in_their_order():
    base_and_variant = np.array([[inf, 1], [10, 8], [5, 33], [41, 9], [20, 32], [30, inf]])
    ratios = official.ratios(base_and_variant, 1, [(0, 1)])
    # The first's variant does not set the best; the third's base does, though it is then dropped.
    assert ratios[:, 0].tolist() == [inf, 1, inf, inf, 2, inf]


@given(pools)
def test_the_score_is_the_trapezoid_integral_of_the_profile(pool):
    ratios = official.ratios(pool, 5)
    integrals = np.trapezoid(official.profiles(ratios), official.TAUS) / 3
    assert official.scores(ratios) == pytest.approx(integrals)


@settings(max_examples=400)
@given(pools, st.integers(0, 4), times, st.sampled_from([[], [(0, 3), (1, 4)]]))
def test_a_faster_time_never_lowers_its_own_score(pool, workload, time, held_out):
    faster = pool.copy()
    faster[0, workload] = min(pool[0, workload], time)
    before, after = (
        official.scores(official.ratios(each, 5 - len(held_out), held_out))[0]
        for each in (pool, faster)
    )
    assert after >= before


def some_pool(random):
    def study():
        return [random.choice([inf, 100, 150, random.uniform(50, 500)]) for _ in range(2)]

    return {n: {w: [study() for _ in range(3)] for w in ("ogbg", "wmt")} for n in ("a", "b", "c")}


@a_few
@given(st.randoms(use_true_random=True))
def test_a_faster_trial_never_lowers_its_own_score(tmp_path_factory, random):
    pool, logs = some_pool(random), tmp_path_factory.mktemp("pool") / "logs"
    before = field(scored(write_logs(logs, pool)), "score")["a"]
    for study in pool["a"]["ogbg"]:
        study[0] = min(study[0], random.uniform(20, 300))
    assert field(scored(write_logs(logs, pool)), "score")["a"] >= before


@a_few
@given(st.randoms(use_true_random=True), st.booleans())
def test_the_order_of_folders_and_rows_changes_nothing(tmp_path_factory, random, as_published):
    pool = some_pool(random)
    first, second = (tmp_path_factory.mktemp("pool") / "logs" for _ in range(2))
    expected = scored(write_logs(first, pool), as_published=as_published, baseline="a")

    # Other names put submissions, studies and trials in another order.
    names = dict(zip(pool, random.sample("xyz", 3), strict=True))
    order = random.sample(range(3), 3)
    renamed = {
        names[name]: {w: [random.sample(runs[i], 2) for i in order] for w, runs in its.items()}
        for name, its in pool.items()
    }
    for path in sorted(write_logs(second, renamed).rglob("*.csv")):
        header, *rows = path.read_text().splitlines(keepends=True)
        path.write_text("".join([header, *random.sample(rows, len(rows))]))
    found = scored(second, as_published=as_published, baseline=names["a"])
    for name, before in expected["submissions"].items():
        after = found["submissions"][names[name]]
        for key in ("rank", "score", "score_interval", "speedup", "speedup_interval", "verdict"):
            assert after[key] == pytest.approx(before[key]), key
        for workload, result in before["workloads"].items():
            for key in ("time", "interval", "ties_fastest", "gap", "time_split"):
                assert after["workloads"][workload][key] == pytest.approx(result[key]), key


def test_a_miss_has_its_best_value_and_gap_and_wins_once_the_target_is_relaxed(logs):
    write_rows(logs / "near" / "mnist_jax" / "trial_1", [(1, 1, 0.5), (2, 2, 0.955), (3, 3, 0.9)])
    write_rows(logs / "sure" / "mnist_jax" / "trial_1", [(1, 1, 0.5), (20, 2, 0.98)])
    content = scored(logs)
    near = content["submissions"]["near"]["workloads"]["mnist"]
    assert (near["time"], near["best_value"], near["gap"]) == (None, 0.955, pytest.approx(0.015))
    ranks = {level["share"]: level["ranks"]["near"] for level in content["relaxed"]}
    assert ranks == {0: 2, 0.01: 2, 0.02: 1, 0.05: 1, 0.1: 1, 0.15: 1, 0.2: 1}


def test_a_target_that_is_a_ceiling_is_relaxed_upwards(logs):
    write_logs(logs, {"a": {"criteo1tb": [inf]}})
    assert [level["scores"]["a"] for level in scored(logs)["relaxed"]] == [0, 0, 0, 1, 1, 1, 1]


def test_times_tie_when_the_evals_cannot_order_them(logs):
    for name, (before, at) in {"a": (10, 20), "b": (19, 29), "c": (20, 30)}.items():
        write_rows(logs / name / "mnist_jax" / "trial_1", [(before, 1, 0.5), (at, 2, 0.98)])
    found = field(scored(logs), "workloads")
    assert [found[name]["mnist"]["ties_fastest"] for name in "abc"] == [False, True, False]


def test_steps_can_rank_otherwise_than_seconds(logs):
    write_rows(logs / "baseline" / "mnist_jax" / "trial_1", [(1, 1, 0.5), (10, 400, 0.98)])
    write_rows(logs / "heavy" / "mnist_jax" / "trial_1", [(1, 1, 0.5), (20, 100, 0.98)])
    assert field(scored(logs), "speedups")["heavy"] == pytest.approx({"seconds": 0.5, "steps": 4})
    content = scored(logs, cost="steps")
    assert field(content, "rank") == {"heavy": 1, "baseline": 2}
    assert "counted in steps" in content["development"]
    with pytest.raises(InputError, match="no complete column of examples"):
        scored(logs, cost="examples")


@pytest.mark.parametrize(("baseline", "named"), [("plain", "batched"), ("batched", "heavy, plain")])
def test_steps_of_very_unequal_length_get_a_warning(logs, baseline, named):
    for name, steps in {"plain": 1000, "heavy": 200, "batched": 5}.items():
        write_rows(logs / name / "mnist_jax" / "trial_1", [(1, 1, 0.5), (10, steps, 0.98)])
    (warning,) = scored(logs, baseline=baseline)["warnings"]
    assert warning.startswith(f"The steps of {named} differ")


@pytest.mark.parametrize(
    ("rules", "ruleset", "budget"),
    [("v0.5", "external", 18477), ("v0.5", "self", 55431), ("v0.6", "self", 18016.5)],
)
def test_a_miss_costs_the_budget_of_its_rules(logs, rules, ruleset, budget):
    write_rows(logs / "baseline/ogbg_jax/trial_1", [(budget, 9, 0.1)], "mean_average_precision")
    write_trial(logs / "mine/ogbg_jax/trial_1", "ogbg", 1000)
    content = scored(logs, rules=rules, tuning_ruleset=ruleset)
    assert field(content, "speedup")["mine"] == pytest.approx((budget + 1) / 1000)


def test_strict_insists_on_the_rules_numbers(logs):
    full = {name: [[100] * 5] * 3 for name in NINE}
    content = scored(write_logs(logs, {"a": full}), strict=True)
    assert (content["development"], content["warnings"]) == ([], [])
    json.dumps(content, allow_nan=False)
    write_logs(logs, {"b": {"ogbg": [[100] * 5] * 2, "wmt": [[100] * 5, [100] * 5, [100] * 4]}})
    with pytest.raises(InputError) as refusal:
        scored(logs, strict=True)
    for fault in ("b was not run on criteo1tb", "2 studies of ogbg, not 3", "4 trials, not 5"):
        assert fault in str(refusal.value)
    assert math.isclose(field(scored(logs), "score")["b"], 2 / 9)
