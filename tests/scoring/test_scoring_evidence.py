"""How often the verdict is wrong, by seeded simulation. `pytest -s` prints the rates."""

import collections
import math
from math import inf
from pathlib import Path

import numpy as np
import pytest
from generated_logs import scored, write_logs
from scipy import stats

from algoperf.runlog.curves import Curve
from algoperf.runlog.layout import Place
from algoperf.scoring import evidence, official
from algoperf.scoring.logs import Trial
from algoperf.scoring.pool import Pool
from algoperf.scoring.times import measure
from algoperf.scoring.trials import Target
from algoperf.scoring.workloads import Workload

BUDGET = 1000
ROUNDS = 2000


def simulate(random, gain, workloads=9, trials=1, evals=25, typical=0.6, shared=0.0):
    """The cells of two algorithms in 3 studies, with 15% noise from run to run.

    `typical` is the baseline's time as a share of the budget. `shared` is further noise that all
    runs of a study have in common. Rules v1.0 allow about 25 evals within a budget.
    """
    period = BUDGET / evals
    names = [f"workload_{index}" for index in range(workloads)]
    studies = {}
    for submission, speed in (("mine", gain), ("baseline", 1)):
        logs = random.normal(0, 0.15, (workloads, 3, trials)) + random.normal(0, shared, (3, 1))
        seen = np.ceil(typical * BUDGET / speed * np.exp(logs) / period) * period
        studies[submission] = {
            name: {
                str(study): [trial(str(study), time, period) for time in times]
                for study, times in enumerate(runs)
            }
            for name, runs in zip(names, seen.tolist(), strict=True)
        }
    facts = {name: Workload(Target("m", 1, True), "seconds", BUDGET, period) for name in names}
    pool = Pool("full", "v1.0", "external", facts, names, {}, [], studies, {}, "baseline")
    return [list(cells.values()) for cells in measure(pool, "seconds", False).values()]


def trial(study, time, period):
    end = min(time, BUDGET)
    curve = Curve((end - period, end), (1, 2), (0, float(time <= BUDGET)))
    return Trial(Place("", study, "", "jax", 1, Path()), curve, {}, {}, None, None, None)


def verdict_rates(gain, **setting):
    random, verdicts = np.random.default_rng(0), collections.Counter()
    for _ in range(ROUNDS):
        pair = simulate(random, gain, **setting)
        verdicts[str(evidence.verdict(*pair, evidence.speedup_interval(*pair)))] += 1
    rates = {verdict: verdicts[verdict] / ROUNDS for verdict in ("faster", "slower")}
    print(f"\ngain {gain}, {setting}: {rates}")
    return rates


@pytest.mark.parametrize(
    "setting",
    [
        {},
        {"trials": 5},
        {"evals": 10_000},
        {"typical": 0.95},
        {"shared": 0.15},
        {"workloads": 1},
        {"workloads": 1, "evals": 5},
    ],
    ids=str,
)
@pytest.mark.slow_cases("trials")
def test_two_copies_are_called_different_at_most_5_percent_of_the_time(setting):
    assert sum(verdict_rates(1, **setting).values()) <= 0.05


@pytest.mark.parametrize("setting", [{}, {"trials": 5}], ids=str)
@pytest.mark.slow_cases("trials")
def test_a_gain_of_30_percent_is_found_at_least_90_percent_of_the_time(setting):
    rates = verdict_rates(1.3, **setting)
    assert rates["faster"] >= 0.9
    assert rates["slower"] == 0


def test_the_intervals_hold_the_true_values_at_least_95_percent_of_the_time():
    random, rounds, held = np.random.default_rng(0), 500, collections.Counter()

    def score(times):
        return official.scores(official.ratios(times, 9))

    truth = {"time": 500, "speed-up": 1.2, "score": score(np.array([[500.0] * 9, [600] * 9]))[1]}
    for _ in range(rounds):
        mine, baseline = simulate(random, 1.2, evals=10_000)
        intervals = {
            "time": evidence.time_interval(mine[0]),
            "speed-up": evidence.speedup_interval(mine, baseline),
            "score": evidence.score_intervals([mine, baseline], score)[1],
        }
        held.update(name for name, (low, high) in intervals.items() if low <= truth[name] <= high)
    print("\ncoverage:", {name: held[name] / rounds for name in truth})
    assert min(held[name] for name in truth) >= 0.95 * rounds


def standing(tmp_path, mine, baseline):
    logs = write_logs(tmp_path / "logs", {"mine": mine, "baseline": baseline})
    return scored(logs)["submissions"]["mine"]


def test_the_interval_is_welchs_when_mean_and_median_agree(tmp_path):
    mine, baseline = [100 / 1.1, 100, 110], [200 / 1.2, 200, 240]
    found = standing(tmp_path, {"ogbg": mine}, {"ogbg": baseline})
    welch = stats.ttest_ind(np.log(baseline), np.log(mine), equal_var=False)
    assert found["speedup_interval"] == pytest.approx(np.exp(welch.confidence_interval()))
    student = stats.ttest_1samp(np.log(mine), 0).confidence_interval()
    assert found["workloads"]["ogbg"]["interval"] == pytest.approx(np.exp(student))


STEADY, QUICK, MISSED = [2000, 2020, 2040], [100, 101, 102], [inf] * 3


@pytest.mark.parametrize(
    ("mine", "baseline", "verdict", "reason"),
    [
        ((QUICK, QUICK), (STEADY, STEADY), "faster", ""),
        ((STEADY, STEADY), (QUICK, QUICK), "slower", ""),
        ((QUICK, MISSED), (STEADY, MISSED), "faster", ""),
        ((MISSED, MISSED), (STEADY, STEADY), "slower", ""),
        ((QUICK, MISSED), (STEADY, STEADY), None, "ahead, but misses 1 target"),
        ((STEADY, STEADY), (QUICK, MISSED), None, "behind, but reaches 1 target"),
        ((MISSED, MISSED), (MISSED, MISSED), None, "neither reaches a target"),
        (([100], [100]), (STEADY, STEADY), None, "mine has one study"),
        (([1000] * 3,) * 2, ([1005] * 3,) * 2, None, "evals lie too far apart"),
        (([900, 1800, 3600],) * 2, (STEADY, STEADY), None, "interval includes 1"),
    ],
)
def test_the_verdict_and_its_reason(tmp_path, mine, baseline, verdict, reason):
    found = standing(
        tmp_path, *(dict(zip(("ogbg", "wmt"), each, strict=True)) for each in (mine, baseline))
    )
    assert found["verdict"] == (verdict or "not enough evidence")
    assert reason in found["reason"]
    assert math.isfinite(found["speedup"])


def test_a_time_has_no_upper_bound_when_a_study_missed(tmp_path):
    found = standing(tmp_path, {"ogbg": [9000, 9500, inf]}, {"ogbg": STEADY})["workloads"]["ogbg"]
    assert found["interval"][0] < found["time"] == 9500
    assert found["interval"][1] is None
