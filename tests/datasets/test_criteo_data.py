"""Criteo's files, splits and batches. Each row here holds its own number as its first feature."""

import gzip
import types

import numpy as np
import pytest
from support import DATA_DIR

from algoperf import InputError, workloads
from algoperf.cli.main import main
from algoperf.data import store
from algoperf.data.stream import Shard
from algoperf.datasets.criteo1tb import layout, parsing, reference
from algoperf.definitions import load_definition
from algoperf.workloads.criteo1tb import DATASETS

FULL = DATASETS["full"]
PIECES = {
    "day_0_00": range(20),
    "day_0_01": range(20, 27),
    "day_2_00": range(27, 47),
    "day_10_00": range(47, 53),
    "day_23_00": range(100, 120),
    "day_23_18": range(120, 125),
    "day_23_19": range(200, 220),
    "day_23_20": range(220, 223),
}
SPLITS = {"train": range(53), "validation": range(200, 223), "test": range(100, 125)}


def text(rows):
    return "".join(f"{row % 2}\t{row}" + "\t" * 38 + "\n" for row in rows).encode()


def numbers(batch):
    rows = np.expm1(batch["inputs"][:, 0]).round().astype(int)
    assert (batch["targets"] == rows % 2).all()
    return rows.tolist()


def write(folder, contents):
    folder.mkdir(exist_ok=True)
    for name, content in contents.items():
        (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return folder


def opened(data_dir, **overrides):
    definition = load_definition("criteo1tb", overrides={"data.piece_size": 20} | overrides)
    return workloads.open_data(definition, store.open_prepared(FULL, data_dir))


def evaluated(data, split, batch_size=8, ranks=1, seed=0):
    shards = [data.eval_batches(split, batch_size, seed, Shard(r, ranks)) for r in range(ranks)]
    batches = [job() for jobs in zip(*shards, strict=True) for job in jobs]
    assert len({batch.batch["inputs"].shape for batch in batches}) == 1
    return [row for batch in batches for row in numbers(batch.batch)[: batch.real]]


@pytest.fixture
def pieces(tmp_path):
    """As the reference's set-up leaves them."""
    contents = {name: text(rows) for name, rows in PIECES.items()}
    return write(tmp_path / "criteo1tb", contents | {"day_0.csv": b"left over, and never read"})


@pytest.fixture(params=["text", "prepared"])
def data_dir(request, pieces, tmp_path, monkeypatch):
    # So that a batch of text spans several blocks, and starts within one.
    monkeypatch.setattr(reference, "_SCAN_BYTES", 100)
    monkeypatch.setattr(parsing, "BLOCK_BYTES", 200)
    monkeypatch.setattr(layout, "_MOST_ROWS_IN_MEMORY", 20)  # Some days have more, and some not.
    if request.param == "prepared":
        store.prepare(FULL, tmp_path, pieces)
    assert store.open_prepared(FULL, tmp_path).by_reference == (request.param == "text")
    return tmp_path


@pytest.mark.parametrize(("batch_size", "ranks"), [(8, 1), (9, 3), (131_072, 8)])
def test_an_eval_reads_each_line_once_and_in_order(data_dir, batch_size, ranks):
    data = opened(data_dir)
    for split in ("validation", "test"):
        assert evaluated(data, split, batch_size, ranks) == list(SPLITS[split])
    assert sorted(evaluated(data, "train", batch_size, ranks)) == list(SPLITS["train"])


def test_the_eval_sample_of_the_training_set_follows_the_seed(data_dir):
    data = opened(data_dir, num_eval_train_examples=10)
    samples = [tuple(evaluated(data, "train", seed=seed)) for seed in (0, 0, 1, 2, 3)]
    assert samples[0] == samples[1] and len(set(samples)) > 1
    assert {len(set(sample)) for sample in samples} == {10}


def test_only_the_order_of_pieces_is_shuffled_and_the_tail_is_dropped(data_dir):
    batches = opened(data_dir).train_batches(10, 0, Shard())
    epochs = [[row for at in range(5) for row in numbers(batches(5 * e + at))] for e in range(6)]
    training = [rows for name, rows in PIECES.items() if "23" not in name]
    for epoch in epochs:
        order = sorted(training, key=lambda rows: epoch.index(rows[0]))
        assert epoch == [row for rows in order for row in rows][:50]
    assert len(set(map(tuple, epochs))) > 3


@pytest.mark.parametrize("drop_tail", [True, False])
@pytest.mark.parametrize("batch_size", [12, 120])
def test_ranks_take_slices_of_the_same_batches(data_dir, batch_size, drop_tail):
    data = opened(data_dir, **{"data.drop_tail": drop_tail})
    whole = data.train_batches(batch_size, 5, Shard())
    slices = [data.train_batches(batch_size, 5, Shard(rank, 3)) for rank in range(3)]
    for position in (1000, 0, 4, 5):
        joined = [row for batches in slices for row in numbers(batches(position))]
        assert joined == numbers(whole(position))
    if not drop_tail:
        rows = [row for position in range(9) for row in numbers(whole(position))]
        assert sorted(rows[:53]) == sorted(rows[53:106]) == list(SPLITS["train"])


@pytest.mark.parametrize("in_pieces", [True, False])
def test_the_last_day_splits_as_published(in_pieces, tmp_path):
    def log(day, piece, rows):
        return types.SimpleNamespace(name=layout.Name(day, piece), rows=rows)

    cut = [log(23, piece, 5_000_000) for piece in range(35)] + [log(23, 35, 3_274_637)]
    last_day = cut if in_pieces else [log(23, None, 178_274_637)]
    splits = layout.splits([log(0, None, 4_195_197_692), *last_day], tmp_path)
    definition = load_definition("criteo1tb")
    for split, spans in splits.items():
        assert layout.count(spans) == definition[f"num_{split}_examples"]
        assert layout.count(spans) == layout.PUBLISHED_EXAMPLES[split]
    assert splits["test"][0][:2] == (last_day[0], 0)


@pytest.mark.parametrize(
    "saved",
    [
        lambda content: content,
        lambda content: content.replace(b"\n", b"\r\n"),
        lambda content: b"\xef\xbb\xbf" + content,
        lambda content: content[:-1],
    ],
    ids=["plain", "crlf", "bom", "no last line end"],
)
@pytest.mark.parametrize("suffix", [".gz", "", ".csv", "_00"])
def test_part_of_the_days_in_any_form(tmp_path, saved, suffix):
    days = {f"day_3{suffix}": range(9), f"day_23{suffix}": range(100, 115)}
    raw = write(tmp_path / "raw", {name: saved(text(rows)) for name, rows in days.items()})
    if suffix != "_00":
        store.prepare(FULL, raw, raw)
    assert not store.open_prepared(FULL, raw).expected_sources
    data = opened(raw)
    found = [evaluated(data, split) for split in ("train", "test", "validation")]
    assert found == [list(range(9)), list(range(100, 107)), list(range(107, 115))]


def test_damage_is_named_and_preparing_goes_on_from_the_finished_days(tmp_path, monkeypatch):
    monkeypatch.setattr(parsing, "BLOCK_BYTES", 200)
    damaged = text(range(30)) + b"1\t2\n"
    raw = write(tmp_path / "raw", {"day_0.gz": text(range(9)), "day_23.gz": damaged})
    with pytest.raises(InputError, match=r"day_23.gz, line 31: it has 2 tab.* is kept"):
        store.prepare(FULL, tmp_path, raw)
    assert not FULL.is_prepared(tmp_path)
    (first,) = tmp_path.rglob(f"day_0/{layout.INPUTS_FILE}")
    written = first.stat().st_mtime_ns

    (raw / "day_23.gz").write_bytes(gzip.compress(text(range(30)))[:-12])
    with pytest.raises(InputError, match=r"day_23.gz is damaged"):
        store.prepare(FULL, tmp_path, raw)
    write(raw, {"day_23.gz": text(range(30))})
    prepared = store.prepare(FULL, tmp_path, raw)
    assert prepared.examples == {"train": 9, "validation": 15, "test": 15}
    assert (prepared.folder / "day_0" / layout.INPUTS_FILE).stat().st_mtime_ns == written


def test_damage_in_text_is_named_when_it_is_read(data_dir, pieces):
    write(pieces, {"day_23_19": text(range(15)) + b"7" + text(range(5))})
    with pytest.raises(InputError, match="day_23_19, line 16: field 1 is '70'"):
        evaluated(opened(pieces), "validation")


def test_a_piece_that_only_looks_whole_is_refused(pieces, monkeypatch):
    monkeypatch.setattr(layout, "PIECE_ROWS", 21)
    monkeypatch.setattr(reference, "_BYTES_OF_A_WHOLE_PIECE", 800)
    with pytest.raises(InputError, match="day_23_00 has 20 lines, not 21"):
        evaluated(opened(pieces), "test")


@pytest.mark.parametrize("day", [0, 23])
def test_both_kinds_of_day_are_needed(tmp_path, day):
    raw = write(tmp_path / "raw", {f"day_{day}.gz": text(range(9))})
    with pytest.raises(InputError, match="needs rows of day 23"):
        store.prepare(FULL, tmp_path, raw)


def test_the_command_says_where_to_get_the_days(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(store.shutil, "disk_usage", lambda _: types.SimpleNamespace(free=2**50))
    assert main(["data", "prepare", "criteo1tb", f"--data_dir={tmp_path}"]) == 2
    assert "criteo/CriteoClickLogs" in capsys.readouterr().err


def test_the_whole_set_is_official_and_stays_so_without_its_raw_files(
    pieces, tmp_path, monkeypatch
):
    monkeypatch.setattr(layout, "PUBLISHED_EXAMPLES", {key: len(SPLITS[key]) for key in SPLITS})
    assert store.open_prepared(FULL, tmp_path).expected_sources
    prepared = store.prepare(FULL, tmp_path, pieces)
    assert prepared.expected_sources and store.prepare(FULL, tmp_path) == prepared


def test_the_stored_layout_is_that_of_format_1(tmp_path):
    raw = write(tmp_path / "raw", {"day_1.gz": text([0, 3]), "day_23.gz": text(range(4))})
    day = store.prepare(FULL, tmp_path, raw).folder / "day_1"
    assert (day / "labels.uint8").read_bytes() == b"\0\1"
    inputs = np.fromfile(day / "inputs.float32", "<f4").reshape(2, 39)
    assert inputs[:, 0] == pytest.approx(np.log([1, 4]))


@pytest.mark.parametrize("scale", ["mini", "smoke"])
def test_the_small_sets_are_as_defined(scale):
    definition = load_definition("criteo1tb", scale)
    prepared = store.open_prepared(DATASETS[scale], DATA_DIR)
    assert prepared.examples == {split: definition[f"num_{split}_examples"] for split in SPLITS}
    if scale == "mini":
        for split in SPLITS:
            batch = workloads.open_data(definition, prepared).load(split, np.arange(1000), None)
            assert 0.2 < batch["targets"].mean() < 0.28
