"""Criteo's Parquet files, generated as others describe them. No real one has been seen."""

import datetime

import pyarrow as pa
import pytest
from pyarrow import parquet

from algoperf import InputError
from algoperf.data import store
from algoperf.datasets.criteo1tb import layout, raw_files
from algoperf.datasets.criteo1tb.raw_files import generated_lines
from algoperf.workloads.criteo1tb import DATASETS

FULL = DATASETS["full"]
DAYS = {day: generated_lines(90, day) for day in (0, 2, 14, 23)}


def table_of(text):
    columns = list(zip(*(line.split("\t") for line in text.decode().splitlines()), strict=True))
    names = ["label", *(f"integer_feature_{n}" for n in range(1, 14))]
    names += [f"categorical_feature_{n}" for n in range(1, 27)]
    cells = [pa.array([cell or None for cell in column]) for column in columns]
    return pa.table([x.cast(pa.int32()) for x in cells[:14]] + cells[14:], names)


def write_days(root, days=DAYS, change=lambda table: table):
    for day, text in days.items():
        folder = root / f"day={datetime.date(2015, 2, 15) + datetime.timedelta(day)}"
        folder.mkdir(parents=True)
        (folder / "_SUCCESS").touch()
        (folder / "._part-00000.snappy.parquet").write_text("What macOS leaves.")
        for part in (2, 0, 1):
            rows = change(table_of(text).slice(30 * part, 30))
            parquet.write_table(rows, folder / f"part-{part:05}-c000.snappy.parquet")
    return root


def write_texts(root, days=DAYS):
    root.mkdir(exist_ok=True)
    for day, text in days.items():
        (root / f"day_{day}").write_bytes(text)
    return root


@pytest.mark.parametrize("within", ["", "data"])
@pytest.mark.parametrize(
    "change", [lambda table: table, lambda table: table.select(table.column_names[::-1])]
)
def test_the_same_rows_give_the_same_files(tmp_path, monkeypatch, within, change):
    monkeypatch.setattr(raw_files, "_ROWS_OF_A_BLOCK", 7)
    write_days(tmp_path / "raw" / within, change=change)
    ours = store.prepare(FULL, tmp_path / "a", tmp_path / "raw")
    from_text = store.prepare(FULL, tmp_path / "b", write_texts(tmp_path / "text"))
    assert (ours.fingerprint, ours.examples) == (from_text.fingerprint, from_text.examples)
    assert ours.examples["train"] == 270


@pytest.mark.parametrize("has_last_day_as_text", [False, True])
def test_only_the_text_of_the_last_day_is_known_to_split_as_published(
    tmp_path, monkeypatch, has_last_day_as_text
):
    monkeypatch.setattr(layout, "PUBLISHED_EXAMPLES", {"train": 270, "validation": 40, "test": 50})
    raw = write_days(tmp_path / "raw")
    write_texts(raw, {23: DAYS[23]} if has_last_day_as_text else {})
    prepared = store.prepare(FULL, tmp_path, raw)
    assert prepared.examples == layout.PUBLISHED_EXAMPLES
    assert prepared.expected_sources == has_last_day_as_text


def replaced(index, cell):
    return lambda table: table.set_column(index, table.column_names[index], [[cell] * len(table)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda table: table.drop_columns("integer_feature_2"),
            "no column called integer_feature_2",
        ),
        (replaced(0, 2), "a label of 0 or 1"),
        (replaced(14, "xyz"), "hexadecimal"),
        (replaced(14, "a\tb"), "Cannot read"),
    ],
)
def test_a_bad_column_is_named_with_its_file(tmp_path, change, message):
    with pytest.raises(InputError, match=message) as refusal:
        store.prepare(FULL, tmp_path, write_days(tmp_path / "raw", change=change))
    assert "part-00000" in str(refusal.value)


def test_a_file_that_is_cut_short_is_named(tmp_path):
    (path,) = write_days(tmp_path / "raw").glob("day=2015-03-10/part-00001*")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"Cannot read .*2015-03-10/part-00001"):
        store.prepare(FULL, tmp_path, tmp_path / "raw")
