"""Lines of the click logs, against the reference's values and a plain reading of the rules."""

import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import read_json, shared

from algoperf import InputError
from algoperf.datasets.criteo1tb import parsing

SOUND = ["1", *map(str, range(13)), *["0123abcd"] * 26]


def parse(rows, first_line=1):
    text = "".join("\t".join(row) + "\n" for row in rows)
    return parsing.parse(text.encode(), Path("day_0"), first_line)


def fingerprint(text):
    def rotated(word, bits):
        return (word >> bits | word << 64 - bits) % 2**64

    def mixed(word):
        return word % 2**64 ^ word % 2**64 >> 47

    k = 0x9AE16A3B2F90404F
    m = k + 2 * len(text)
    a, b = (int.from_bytes(text[:8], "little") + k) % 2**64, int.from_bytes(text[-8:], "little")
    c, d = rotated(b, 37) * m + a, (rotated(a, 25) + b) * m
    return mixed((d ^ mixed((c ^ d) * m)) * m) * m % 2**64


def test_the_plain_hash_is_farmhash():
    assert fingerprint(b"68fd1e640") == 9066014191666271819
    assert fingerprint(b"0000000025") == 10220210890468929800


def test_the_values_are_the_references():
    expected = read_json(shared("reference/criteo1tb.json"))["preprocessing"]
    inputs, labels = parse(line.split("\t") for line in expected["lines"])
    assert labels.tolist() == expected["targets"]
    np.testing.assert_allclose(inputs[:, :13], expected["dense"], rtol=1e-6)
    assert inputs[:, 13:].tolist() == expected["categorical_after_float32"]
    assert inputs[:, 13:].tolist() != expected["hash_buckets_exact"]


missing = st.sampled_from(["", "-1"])
numbers = missing | st.one_of(st.integers(-(10**n), 10**n) for n in (2, 7, 8, 12)).map(str)
categories = missing | st.integers(0, 2**32 - 1).map("{:08x}".format)
lines = st.tuples(st.sampled_from("01"), *[numbers] * 13, *[categories] * 26)


@given(st.lists(lines, min_size=1, max_size=3))
def test_any_line_follows_the_rules(rows):
    for row, inputs, label in zip(rows, *parse(rows), strict=True):
        words = ["00000000" if word in ("", "-1") else word for word in row[14:]]
        hashes = (fingerprint(f"{word}{column}".encode()) for column, word in enumerate(words))
        buckets = [each % size for each, size in zip(hashes, parsing.BUCKETS, strict=True)]
        dense = [math.log1p(max(0, int(number or 0))) for number in row[1:14]]
        assert label == int(row[0])
        np.testing.assert_allclose(inputs[:13], dense, rtol=1e-6)
        np.testing.assert_array_equal(inputs[13:], np.float32(buckets))


def test_a_row_may_end_in_empty_fields():
    inputs, labels = parse(
        [["1"] + [""] * 39, ["0"] * 14 + ["00000000"] * 26, SOUND[:-2] + [""] * 2]
    )
    assert labels.tolist() == [1, 0, 1]
    assert inputs[0].tolist() == inputs[1].tolist()
    assert inputs[2, -2:].tolist() == inputs[1, -2:].tolist()


def test_numbers_may_be_written_as_floats():
    inputs, _ = parse([["0", "7.0", "1e2", "-2.5", *SOUND[4:]]])
    np.testing.assert_allclose(inputs[0, :3], np.log([8, 101, 1]), rtol=1e-6)


@pytest.mark.parametrize(
    ("field", "text", "problem"),
    [
        (0, "2", "field 1 is '2', not a label"),
        (0, "", "field 1 is '', not a label"),
        (0, "10", "field 1 is '10', not a label"),
        (3, "1,5", "field 4 is '1,5', not a number"),
        (3, "-", "field 4 is '-', not a number"),
        (3, "nan", "field 4 is 'nan', not a number"),
        (3, "1e99", "field 4 is '1e99', not a number"),
        (14, "0123ABCD", "field 15 is '0123ABCD', not 8 lower-case"),
        (39, "123abcd", "field 40 is '123abcd', not 8 lower-case"),
        (39, "00123abcd", "field 40 is '00123abcd', not 8 lower-case"),
        (5, "1\t2", "it has 41 tab-separated fields"),
        (5, "1\n2", "it has 6 tab-separated fields"),
    ],
)
def test_damage_is_named_by_line_and_field(field, text, problem):
    with pytest.raises(InputError, match=f"day_0, line 1,001: {problem}"):
        parse([SOUND, [*SOUND[:field], text, *SOUND[field + 1 :]], SOUND], first_line=1000)
