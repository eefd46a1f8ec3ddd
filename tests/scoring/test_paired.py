"""Speed-ups from shared seeds, and the crossing of a target between two evals."""

import math

import numpy as np
import pytest
from scipy import stats

from algoperf.scoring.trials import Target
from algoperf.scoring.tuned import paired, sentences
from algoperf.scoring.tuned.paired import Runs, Speedup
from algoperf.scoring.tuned.sentences import _what_would_settle

MISS = math.inf
SEEDS = np.array([300.0, 500, 350, 620, 410, 280, 450, 390])


def speedup(*pairs, **tuning):
    contrasts = (paired.contrast(*(Runs(list(x), 1000, **tuning) for x in pair)) for pair in pairs)
    return paired.speedup(list(filter(None, contrasts)))


@pytest.mark.parametrize(
    ("target", "values", "cost"),
    [
        (Target("loss", 2.0, False), [9, 3, 1.75, 1], 18),
        (Target("accuracy", 0.5, True), [0, 0.4, 0.8, 0.2], 12.5),
        (Target("accuracy", 0.5, True), [0.6, 0.7, 0.8, 0.9], 1),
        (Target("loss", 2.0, False), [9, math.nan, 1, 1], 20),
        (Target("loss", 2.0, False), [9, math.inf, 1, 1], 20),
        (Target("loss", 2.0, False), [9, 3, 3, math.nan], MISS),
    ],
)
def test_the_crossing_lies_between_two_evals(target, values, cost):
    assert target.crossing([1, 10, 20, 30], values) == pytest.approx(cost)


def test_with_nothing_trimmed_or_tuned_it_is_the_paired_t_interval():
    ours = SEEDS[:5] * [0.8, 0.7, 0.9, 0.85, 0.75]
    expected = stats.ttest_rel(np.log(SEEDS[:5]), np.log(ours)).confidence_interval()
    assert speedup((ours, SEEDS[:5])).interval == pytest.approx(np.exp(expected))


def test_pairing_finds_a_gain_that_the_seeds_scatter_hides():
    ours = SEEDS * [0.8, 0.82, 0.78, 0.8, 0.81, 0.79, 0.8, 0.83]
    assert paired.verdict(speedup((ours, SEEDS)), 0.1) == "faster"
    assert paired.verdict(speedup((ours[::-1], SEEDS)), 0.1) == "not enough evidence"


def test_tuning_and_a_coarse_search_widen_the_interval_but_not_for_twins():
    pair = SEEDS * [1, 1.1, 0.9, 1, 1.05, 0.95, 1, 1.02], SEEDS
    tunings = {}, {"was_tuned": True}, {"was_tuned": True, "resolution": 0.3}
    fixed, tuned, coarse = (speedup(pair, **each).interval[1] for each in tunings)
    assert fixed < tuned < coarse
    assert speedup((SEEDS, SEEDS), **tunings[-1]).interval == (1, 1)


def test_one_miss_in_eight_counts_by_its_rank_alone():
    slow, missed = (np.where(SEEDS == 620, cost, SEEDS) for cost in (900, MISS))
    assert speedup((SEEDS / 2, missed)) == speedup((SEEDS / 2, slow))
    assert speedup((SEEDS / 2, missed)).bound is None


def test_a_miss_is_a_bound():
    misses, hits = [MISS] * 8, [500.0] * 8
    slower, faster = speedup((misses, hits)), speedup((hits, misses))
    assert sentences.figure(slower).startswith("less than 0.50")
    assert sentences.interval(slower).startswith("below 0.50")
    assert sentences.figure(faster).startswith("more than 2.00")
    assert [paired.verdict(each, 0.1) for each in (slower, faster)] == ["slower", "faster"]
    assert speedup((misses, misses)) is None
    assert speedup((misses, hits), (hits, misses)) is None
    assert speedup((misses, misses), (SEEDS / 2, SEEDS)).value == pytest.approx(2)
    ahead_but_misses = speedup((misses, hits), (SEEDS / 10, SEEDS))
    assert ahead_but_misses.value > 2
    assert paired.verdict(ahead_but_misses, 0.1) == "not enough evidence"


@pytest.mark.parametrize(
    ("interval", "margin", "verdict"),
    [
        ((1.02, 1.09), 0.1, "equivalent"),
        ((1.02, 1.09), 0.05, "faster"),
        ((0.85, 0.99), 0.1, "slower"),
        ((0.85, 1.05), 0.1, "not enough evidence"),
        (None, 0.1, "not enough evidence"),
    ],
)
def test_the_verdict(interval, margin, verdict):
    assert paired.verdict(Speedup(1, interval, None), margin) == verdict


def test_two_seeds_are_not_enough_to_say_that_more_would_not_help():
    contrast = paired.Contrast(-0.06, None, 2, 1, 0.02, 0.003, 0.0, 0.0)
    assert _what_would_settle([contrast], 0.1).endswith("so try --studies=8")
    assert "more seeds would not settle it" in _what_would_settle([contrast._replace(seeds=8)], 0.1)
