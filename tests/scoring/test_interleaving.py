"""Whether two entries' trials took turns."""

import pytest

from algoperf.scoring.interleaving import are_interleaved


def in_turn(order):
    """One trial after another. A capital is a trial of an earlier release, which has no dates."""
    sides = {"a": {}, "b": {}}
    for moment, letter in enumerate(order):
        side = sides[letter.lower()]
        side[len(side)] = (None, None) if letter.isupper() else (moment, moment + 1)
    return sides["a"], sides["b"]


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("ab", True),
        ("abba", True),
        ("aabb", False),
        ("ababaabb", False),
        ("aabb" * 4, True),
        ("aaabbb" + "ab" * 5, False),
        ("ababaaaaaa", True),
        ("aaa", True),
        ("AAABBB", True),
        ("AAAbbb", False),
        ("AABBabab", True),
        ("AAABbbab", False),
    ],
)
def test_neither_side_may_lead_by_more_than_a_quarter_of_the_rounds(order, expected):
    ours, theirs = in_turn(order)
    assert are_interleaved(ours, theirs) == are_interleaved(theirs, ours) == expected


def test_trials_that_ran_side_by_side_are_interleaved():
    assert are_interleaved(dict.fromkeys(range(8), (0, 1)), dict.fromkeys(range(8), (0.5, 90)))


@pytest.mark.parametrize(("order", "expected"), [("ababab", True), ("aaabbb", False)])
def test_rounds_of_other_names_are_paired_in_order(order, expected):
    ours, theirs = in_turn(order)
    assert are_interleaved(ours, {f"seed {-key}": each for key, each in theirs.items()}) == expected
