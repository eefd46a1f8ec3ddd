"""Input is read up to the sizes that docs/reference/files.md states, and refused past them."""

import json

import pytest

from algoperf import InputError
from algoperf.definitions import load_definition
from algoperf.definitions.entries import read_entries
from algoperf.tuning.search_space import draw_points, read_search_space

RANGE = {"min": 0, "max": 1, "scaling": "linear"}


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "input").write_text(text)
        return tmp_path / "input"

    return write


@pytest.mark.parametrize(
    ("make", "limit", "message"),
    [
        (lambda n: "a: " + "[" * (n - 2) + "1" + "]" * (n - 2), 20, "over 20 levels"),
        (lambda n: "".join(f"a{i}: 1\n" for i in range(n - 1)), 10_000, "over 10,000 values"),
        (lambda n: "a: 1".ljust(n, "\t"), 2**20, "larger than 1 MiB"),
    ],
    ids=["depth", "values", "bytes"],
)
def test_yaml(file, make, limit, message):
    assert read_entries(file(make(limit)))
    with pytest.raises(InputError, match=message):
        read_entries(file(make(limit + 1)))


def test_yaml_far_past_the_limits_never_reaches_the_slow_parser(file, monkeypatch):
    monkeypatch.delattr("yaml.compose")
    for text in ("[" * 10**6, "a: [" + "1," * 10**5):
        with pytest.raises(InputError, match="Wrong file"):
            read_entries(file(text))


def test_a_deep_override_is_refused():
    with pytest.raises(InputError, match="takes a list"):
        load_definition("ogbg", overrides={"model.hidden_dims": "[" * 600 + "]" * 600})


def test_the_names_of_a_search_space(file):
    def space(names):
        return read_search_space(file(json.dumps({f"a{i}": RANGE for i in range(names)})))

    assert len(draw_points(space(1000), 1, 0)[0]) == 1000
    with pytest.raises(InputError, match="over 1,000 names"):
        space(1001)


def test_the_bytes_of_a_search_space(file):
    text = json.dumps({"a": RANGE})
    assert read_search_space(file(text.ljust(2**24)))
    with pytest.raises(InputError, match="larger than 16 MiB"):
        read_search_space(file(text.ljust(2**24 + 1)))


def test_a_refusal_does_not_quote_a_huge_value(file):
    with pytest.raises(InputError, match=r"not \[1, 1.{,80}$"):
        read_search_space(file(json.dumps([{"a": [1] * 10**5}])))
