import json
import math
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import qmc
from support import read_json, runner

import algoperf
from algoperf import InputError
from algoperf.tuning import halton
from algoperf.tuning.search_space import Choice, Range, draw_points, read_search_space

TEXT = """{
  "learning_rate": {"min": 1e-4, "max": 1e-2, "scaling": "log"},
  "beta2": {"min": 0.9, "max": 0.99, "scaling": "linear"},
  "mode": {"feasible_points": ["é", true, 3, 0.001]}
}
"""
SPACE = {
    "learning_rate": Range(1e-4, 1e-2, log=True),
    "beta2": Range(0.9, 0.99, log=False),
    "mode": Choice(["é", True, 3, 0.001]),
}


@pytest.fixture
def read(tmp_path):
    def read_bytes(content):
        (tmp_path / "space.json").write_bytes(content)
        return read_search_space(tmp_path / "space.json")

    return read_bytes


@pytest.mark.parametrize(
    "content",
    [
        *(TEXT.encode(name) for name in ("utf-8", "utf-8-sig")),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("1e-4", '"1e-4"').replace("0.001", '" 1E-3"').replace(" 3,", ' "3",').encode(),
        TEXT.replace('"log"', '"Log"').replace('"linear"', '"LINEAR "').encode(),
        TEXT.replace('"min"', '"Min"').encode(),
        TEXT.replace('"linear"', '"uniform"').encode(),
    ],
)
def test_files_as_people_save_them(read, content):
    assert repr(read(content)) == repr(SPACE)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_another_encoding_is_named_as_the_cause(read, encoding):
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read(TEXT.encode(encoding))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1, column 1"),
        # Since 3.13, Python points at the comma, and not at what follows it.
        (
            '{"a": {"feasible_points": [1]},\n}',
            "line 1, column 31" if sys.version_info >= (3, 13) else "line 2, column 1",
        ),
        ("{}", "not an empty one"),
        ("3", "expected an object"),
        ('{"a": 0.1}', "a must be .*feasible_points"),
        ('{"a": {"min": 2, "max": 1, "scaling": "log"}}', r"a\.min \(2\) is above its max \(1\)"),
        ('{"a": {"min": 0, "max": 1, "scaling": "log"}}', r"a\.min must be above 0"),
        ('{"a": {"min": 0, "max": 1, "scaling": "lg"}}', r"a\.scaling must be"),
        ('{"a": {"min": 0, "max": 1}}', "a lacks scaling"),
        ('{"a": {"min": 0, "max": 1, "scale": "log"}}', "'scale'.*Did you mean 'scaling'"),
        ('{"a": {"min": "0,1", "max": 1, "scaling": "log"}}', r"a\.min .* decimal point"),
        ('{"a": {"min": true, "max": 1, "scaling": "log"}}', r"a\.min must be a number"),
        ('{"a": {"min": 1, "max": 1e999, "scaling": "log"}}', r"a\.max must be finite"),
        ('{"a": {"min": 1, "feasible_points": [1]}}', "both feasible_points and min"),
        ('{"a": {"feasible_points": []}}', "at least one value"),
        ('{"a": {"feasible_points": [NaN]}}', "must be finite"),
        ('[{"a": 1, "a": 2}]', "'a' appears twice"),
        ('[{"a": 1}, {"a": 1, "b": 2}]', "'b' is in only one of points 1 and 2"),
        ('[{"a": 1}, 2]', "point 2 must be an object"),
        ('[{"a": [1, 2]}]', "a of point 1 must be a number"),
        ('[{"lambda": 1}]', "'lambda' cannot be an attribute"),
        ('[{"learning-rate": 1}]', "'learning-rate' cannot be an attribute"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_fault_9_what_is_wrong_is_named(read, text, message):
    with pytest.raises(InputError, match=rf"space\.json.*{message}"):
        read(text.encode())


def test_text_that_is_no_number_stays_text(read):
    point = {"a": "007", "b": "nan", "c": "128,256", "d": "1_000", "e": None}
    assert read(json.dumps([point]).encode()) == [point]


@given(st.integers(0, 2**63 - 1), st.integers(1, 30))
def test_points_are_in_range_and_stable(seed, count):
    points = draw_points(SPACE, count, seed)
    assert all(1e-4 <= point["learning_rate"] <= 1e-2 for point in points)
    assert points == draw_points(dict(reversed(SPACE.items())), count + 3, seed)[:count]
    assert points != draw_points(SPACE, count, seed + 1)


@given(st.integers(1, 12), st.integers(1, 200), st.integers(0, 2**63 - 1))
def test_the_sequence_is_scipys_bit_for_bit(axes, count, seed):
    expected = qmc.Halton(axes, scramble=True, rng=seed).random(count)
    assert halton.points(axes, count, seed).tolist() == expected.tolist()


def test_points_are_spread_evenly_on_their_scale():
    points = draw_points({"rate": Range(1e-8, 1, log=True), "fixed": Choice([1])}, 8, seed=5)
    assert sorted(math.floor(math.log10(point["rate"])) for point in points) == list(range(-8, 0))


@pytest.mark.parametrize(("trials", "expected"), [(2, [1, 2]), (9, [1, 2, 3])])
def test_a_list_gives_its_first_points(own, space, trials, expected):
    points = space([{"a": 1}, {"a": 2}, {"a": 3}], trials)
    results = algoperf.run(**own() | points, max_global_steps=1)
    assert [read_json(result.folder / "hparams.json")["a"] for result in results] == expected


@pytest.mark.parametrize("seed", [7, None])
@pytest.mark.slow_cases("None")
def test_fault_4_split_jobs_cover_the_same_points_once(own, space, seed):
    flags = own() | space(json.loads(TEXT), 4) | {"max_global_steps": 1, "rng_seed": seed}
    first = runner(flags | {"hparam_end_index": 1}, env={"PYTHONHASHSEED": "1"})
    rest = algoperf.run(**flags, hparam_start_index=1)
    whole = algoperf.run(**flags | {"experiment_name": "whole", "rng_seed": seed or 0})
    assert first.returncode == 0
    assert [result.trial for result in rest] == [2, 3, 4]
    stored = [read_json(rest[0].folder.parent / f"trial_{n}/hparams.json") for n in range(1, 5)]
    assert stored == [result.hyperparameters for result in whole]
    assert len({point["learning_rate"] for point in stored}) == 4
