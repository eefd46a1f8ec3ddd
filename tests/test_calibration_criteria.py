"""How a target is chosen and judged, on made-up learning curves."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from algoperf.calibration import criteria
from algoperf.calibration.criteria import Course
from algoperf.scoring.trials import Target

SHARES = [step / 50 for step in range(1, 51)]
UP, DOWN = Target("accuracy", math.nan, True), Target("loss", math.nan, False)
each_direction = pytest.mark.parametrize("kind", [UP, DOWN], ids=["up", "down"])


def line(speed, kind=UP):
    return Course(SHARES, [kind.sign * speed * share for share in SHARES])


def reaching(share):
    return Course(SHARES, [float(each >= share) for each in SHARES])


@each_direction
def test_the_target_takes_half_of_the_budget_when_no_flags_keeps_up(kind):
    target = criteria.choose(kind, [[line(1, kind)]], [line(0.99, kind)])
    assert line(1, kind).share_to(target) == 0.5


@each_direction
def test_the_target_eases_for_no_flags_and_for_the_slower_framework(kind):
    target = criteria.choose(kind, [[line(1, kind)]], [line(1, kind), line(0.6, kind)])
    assert 0.4 < line(1, kind).share_to(target) < 0.5 and line(0.6, kind).share_to(target) < 0.9
    target = criteria.choose(kind, [[line(1, kind)], [line(0.6, kind)]], [line(1, kind)])
    assert 0.4 < line(1, kind).share_to(target) < line(0.6, kind).share_to(target) < 0.8


@pytest.mark.parametrize(
    ("tuned", "no_flags"),
    [
        (line(1), line(0.3)),
        (reaching(0.1), reaching(0.1)),
        (line(1), Course([], [])),
        (Course(SHARES, [math.nan] * 50), Course(SHARES, [math.nan] * 50)),
    ],
    ids=["no flags lags", "solved at once", "diverged before an eval", "never a value"],
)
def test_there_may_be_no_target(tuned, no_flags):
    assert criteria.choose(UP, [[tuned]], [no_flags]) is None


@given(st.lists(st.integers(-40, 40), min_size=50, max_size=50), st.floats(1e-9, 1e9))
def test_a_target_is_never_a_value_that_was_seen(counts, unit):
    course = Course(SHARES, sorted(count * unit for count in counts))
    if target := criteria.choose(UP, [[course]], [course]):
        assert target.value not in course.values and 0.4 <= course.share_to(target) <= 0.8


def test_tuning_picks_the_point_that_is_first_at_the_target_not_the_best_at_the_end():
    late = Course(SHARES, [2 * share**4 for share in SHARES])
    assert criteria.fastest_point(UP, [line(0.9), late, line(1.1), Course([], [])]) == 2
    assert criteria.fastest_point(UP, [line(0.1), line(1)]) is None


@pytest.mark.parametrize(
    ("tuned", "no_flags", "slow", "failed"),
    [
        ([0.5, 0.56, 0.6, 0.64, 0.7], 0.9, 2, []),
        ([0.76, 0.78, 0.8, 0.8, 2], 1, 2, []),
        ([0.78, 0.8, 0.8, 2, 2], 0.9, 2, ["tuned_hits"]),
        ([0.38] * 5, 0.9, 2, ["median_share"]),
        ([0.82] * 5, 0.9, 2, ["median_share"]),
        ([0.4, 0.5, 0.6, 0.7, 0.8], 0.9, 2, ["seed_spread"]),
        ([0.5, 0.5, 0.5, 0.5, 2], 0.9, 2, ["seed_spread"]),
        ([0.6] * 5, 2, 2, ["no_flags_hits"]),
        ([0.6] * 5, 0.9, 1, ["slow_rate_best"]),
    ],
)
def test_each_check_fails_alone(tuned, no_flags, slow, failed):
    courses = list(map(reaching, tuned)), [reaching(0.7), reaching(no_flags)], reaching(slow)
    checks = criteria.judge("jax", UP._replace(value=0.5), *courses)
    assert [check.name for check in checks if not check.passed] == failed
