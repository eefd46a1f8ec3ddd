"""The break-even in words. tests/comparison checks it on a real comparison."""

import math
import types

import pytest

from algoperf.scoring.tuned import break_even
from algoperf.scoring.tuned.paired import Bound, Speedup

GAIN = Speedup(1.5, (1.2, 1.9), None)


def sentence(steps, examples=None):
    entry = types.SimpleNamespace(
        name="b", speedups={"steps": steps, "examples": examples or steps}
    )
    return break_even.sentence(entry, "a").replace("\N{MULTIPLICATION SIGN}", "x")


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (GAIN, "1.50x (95% interval 1.20x to 1.90x): it saves time until"),
        (Speedup(1.1, (0.9, 1.3), None), "may have no gain in steps"),
        (Speedup(0.8, (0.7, 0.9), None), "only a cheaper step would save time"),
        (Speedup(2, (1.7, math.inf), Bound.LOWER), "more than 2.00x (95% interval above 1.70x)"),
        (Speedup(1.4, (0, 1.6), Bound.UPPER), "less than 1.40x (95% interval below 1.60x): a miss"),
    ],
)
def test_each_kind_of_result(steps, words):
    assert words in sentence(steps)
    assert ("no gain" in sentence(steps)) == ("no gain" in words)


def test_a_second_pass_is_part_of_the_step():
    text = sentence(GAIN, examples=Speedup(0.75, (0.6, 0.95), None))
    assert "is 1.50x" in text and "puts 2.00x as many examples" in text
    assert "examples" not in sentence(GAIN)


def test_a_withheld_speedup_gives_no_break_even():
    assert break_even.sentence(types.SimpleNamespace(speedups={"steps": None}), "a") is None
