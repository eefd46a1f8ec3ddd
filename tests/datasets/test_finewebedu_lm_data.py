"""From Parquet, or from the benchmark's own folders, to sequences."""

import dataclasses
import hashlib
import json
import shutil

import numpy as np
import pyarrow
import pytest
from file_server import server  # noqa: F401
from language_support import eval_batches, gpt2_tokenizer, listing, open_data, write_parquet
from support import ROOT

from algoperf import InputError
from algoperf.data import store, stream
from algoperf.datasets.finewebedu import raw_files, tokenizer
from algoperf.datasets.finewebedu.layout import Tokens
from algoperf.workloads.finewebedu_lm import DATASETS

NAME, FULL = "finewebedu_lm", DATASETS["full"]
SHORT = {"model.length": 9}
TEXTS = [f"document {number}" + " x" * number for number in range(50)]


def everything(folder, split):
    tokens = Tokens(folder, split)
    return tokens.read(0, len(tokens))


@pytest.fixture
def raw(tmp_path):
    """Two files of TEXTS, and a tokenizer that has a token a byte."""
    folder = tmp_path / "raw"
    write_parquet(folder / "000.parquet", [*TEXTS[:20], "", None])
    write_parquet(folder / "001.parquet", TEXTS[20:])
    vocab = {piece: index for index, piece in enumerate([*tokenizer.alphabet(), tokenizer.END])}
    (folder / tokenizer.FILE_NAME).write_text(json.dumps({"model": {"vocab": vocab, "merges": []}}))
    return folder


def documents(folder, split):
    symbols = [*tokenizer.alphabet().values(), ord("$")]
    return bytes(symbols[token] for token in everything(folder, split)).decode().split("$")[:-1]


def test_tokens_are_those_of_hugging_face_s_gpt2():
    encode = tokenizer.load(gpt2_tokenizer())
    assert encode("Hello world<|endoftext|>").tolist() == [15496, 995, 50256]
    assert encode("a<|endoftext|>b").tolist() == [64, 50256, 65]
    assert encode("It's 2024 — naïve  café 😀\r\n\n  x ").tolist() == [
        *(1026, 338, 48609, 851, 41492, 220, 40304, 30325, 222, 201, 628, 220, 2124, 220)
    ]


def test_each_document_is_in_one_split_in_a_fixed_shuffled_order(raw, tmp_path):
    prepared = store.prepare(FULL, tmp_path, raw, allow_other_data=True)
    train, validation = (documents(prepared.folder, split) for split in prepared.examples)
    shuffled = np.array([*TEXTS[:20], "", "", *TEXTS[20:]])[
        np.random.RandomState(0).permutation(52)
    ]
    assert (train, validation) == tuple(list(filter(None, x)) for x in np.split(shuffled, [46]))
    assert prepared.examples == {"train": sum(len(x) + 1 for x in train) // 1025, "validation": 0}
    with pytest.raises(InputError, match=r"validation split has \d+ tokens, but a sequence takes"):
        open_data(NAME, "full", tmp_path)


def test_sequences_are_pieces_that_do_not_overlap(raw, tmp_path):
    tokens = everything(store.prepare(FULL, tmp_path, raw, allow_other_data=True).folder, "train")
    pieces = tokens[: len(tokens) // 10 * 10].reshape(-1, 10)
    data = open_data(NAME, "full", tmp_path, **SHORT)
    (scored,) = eval_batches(data, "train", len(pieces) + 2)
    assert np.array_equal(scored.batch["inputs"][:-2], pieces[:, :-1])
    assert np.array_equal(scored.batch["targets"][:-2], pieces[:, 1:])
    assert scored.batch["weights"].sum(axis=1).tolist() == [9] * len(pieces) + [0, 0]

    epoch = data.train_batches(len(pieces), 0, stream.Shard())(0)
    assert epoch["weights"] is None and epoch["inputs"].dtype == np.int32
    assert sorted(epoch["inputs"].tolist()) == sorted(pieces[:, :-1].tolist())
    assert epoch["inputs"].tolist() != pieces[:, :-1].tolist()
    with pytest.raises(InputError, match=r"to 256, but model.vocab_size is 256"):
        small = open_data(NAME, "full", tmp_path, **SHORT, **{"model.vocab_size": 256})
        eval_batches(small, "train")


def flip_a_byte(path, place):
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("001.parquet", lambda path: path.write_text("a,b\n"), r"001.parquet from row 0"),
        ("001.parquet", lambda path: flip_a_byte(path, 60), r"001.parquet from row 0 .*CRC"),
        ("001.parquet", lambda path: write_parquet(path, ["a"], "Text"), "no column called text"),
        ("001.parquet", lambda path: write_parquet(path, [None, 7]), r"row 1 .*type int64"),
        ("tokenizer.json", lambda path: path.write_text("{}"), "not GPT-2's tokenizer"),
        ("tokenizer.json", lambda path: path.unlink(), "tokenizer.json is missing. Fetch it"),
    ],
)
def test_bad_raw_files_are_named(raw, tmp_path, name, spoil, message):
    spoil(raw / name)
    with pytest.raises(InputError, match=message):
        store.prepare(FULL, tmp_path, raw, allow_other_data=True)
    assert not FULL.is_prepared(tmp_path)


def test_a_second_attempt_tokenises_only_what_is_left(raw, tmp_path, monkeypatch):
    (raw / "002.parquet").write_text("cut short")
    with pytest.raises(InputError, match="so far is kept"):
        store.prepare(FULL, tmp_path, raw, allow_other_data=True)
    write_parquet(raw / "002.parquet", ["last"])
    read, texts = [], raw_files.read_texts
    monkeypatch.setattr(raw_files, "read_texts", lambda *args: read.append(args[0]) or texts(*args))
    folder = store.prepare(FULL, tmp_path, raw, allow_other_data=True).folder
    assert read == [raw / "002.parquet"]
    assert {*documents(folder, "train"), *documents(folder, "validation")} == {*TEXTS, "last"}


def from_local_hub(dataset, hub, raw, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}/")
    vocabulary = raw / tokenizer.FILE_NAME
    hub.files = {vocabulary.name: vocabulary.read_bytes()}
    sources = (hub.remote(vocabulary.name, vocabulary.read_bytes()),)
    return dataclasses.replace(dataset, sources=sources, disk_bytes=0)


def publish(hub, paths):
    repository, entries = "datasets/HuggingFaceFW/fineweb-edu", [{"path": "sample/10BT/README.md"}]
    for path in paths:
        name, content = f"sample/10BT/{path.name}", path.read_bytes()
        hub.files[f"{repository}/resolve/main/{name}"] = content
        large = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content)}
        entries.append({"path": name, "lfs": large})
    hub.files[f"api/{repository}/tree/main/sample/10BT"] = json.dumps(entries).encode()


def test_the_files_that_the_hub_lists_are_downloaded(server, raw, tmp_path, monkeypatch):  # noqa: F811
    dataset = from_local_hub(FULL, server, raw, monkeypatch)
    with pytest.raises(InputError, match=r"Cannot list http://127.0.0.1.* 404"):
        store.prepare(dataset, tmp_path)

    publish(server, sorted(raw.glob("*.parquet")))
    assert [each.name for each in raw_files.listed()] == ["000.parquet", "001.parquet"]
    local = store.prepare(FULL, tmp_path / "local", raw, allow_other_data=True)
    assert store.prepare(dataset, tmp_path).fingerprint == local.fingerprint


def test_the_slice_is_the_first_file_alone(server, raw, tmp_path, monkeypatch):  # noqa: F811
    dataset = from_local_hub(DATASETS["slice"], server, raw, monkeypatch)
    publish(server, [raw / "001.parquet", raw / "000.parquet"])
    fetched = store.open_prepared(dataset, tmp_path / "data")
    assert [path.name for path in (tmp_path / "data").rglob("*.parquet")] == ["000.parquet"]
    texts = [text for split in fetched.examples for text in documents(fetched.folder, split)]
    assert sorted(texts) == sorted(TEXTS[:20]) and not FULL.is_prepared(tmp_path / "data")

    local = store.prepare(dataset, tmp_path / "local", raw)
    assert local.fingerprint == fetched.fingerprint
    assert fetched.expected_sources and not local.expected_sources


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """By TensorFlow 2.22's `Dataset.save`. Tokens count up; an earlier save of train is left."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return shutil.copytree(
        ROOT / "tests/assets/saved_tf_data", tmp_path / "data" / "fineweb_edu_10B"
    )


def save_with_arrow(folder, batches, kind=pyarrow.int32(), **options):  # noqa: B008
    shutil.rmtree(folder)
    folder.mkdir()
    schema = pyarrow.schema({"id": pyarrow.int8(), "input_ids": pyarrow.list_(kind)})
    names = [f"data-{number}.arrow" for number in reversed(range(len(batches)))]
    for name, rows in zip(names, batches, strict=True):
        table = pyarrow.table({"id": [0] * len(rows), "input_ids": rows}, schema)
        chosen = pyarrow.ipc.IpcWriteOptions(**options)
        with pyarrow.ipc.new_stream(folder / name, schema, options=chosen) as writer:
            writer.write_table(table, max_chunksize=2)
    (folder / "state.json").write_text(
        json.dumps({"_data_files": [{"filename": x} for x in names]})
    )


def test_saved_tf_data_is_read_in_place(saved, tmp_path):
    before = listing(saved.parent)
    prepared = store.open_prepared(FULL, saved.parent)
    assert everything(prepared.folder, "train").tolist() == list(range(200))
    assert everything(prepared.folder, "validation").tolist() == list(range(200, 255))
    assert open_data(NAME, "full", saved, **SHORT).examples == {"train": 20, "validation": 5}
    assert listing(saved.parent) == before and not prepared.expected_sources

    moved = store.open_prepared(FULL, saved.rename(tmp_path / "elsewhere"))
    assert (
        moved.fingerprint == prepared.fingerprint and len(everything(moved.folder, "train")) == 200
    )


@pytest.mark.parametrize("kind", [pyarrow.int32(), pyarrow.int64()])
def test_a_saved_hugging_face_set_is_read_in_place(saved, kind):
    save_with_arrow(saved / "train", [[[0, 1], [], [2], [3, 4]], [[], [], [5, 50_256]]], kind)
    found = everything(store.open_prepared(FULL, saved).folder, "train")
    assert found.tolist() == [0, 1, 2, 3, 4, 5, 50_256]


def snapshot(folder):
    return next(folder.glob("*/*.shard/*.snapshot"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda val: flip_a_byte(snapshot(val), -9), r"snapshot, record 1, is damaged"),
        (lambda val: snapshot(val).unlink(), "has 0 documents of 2"),
        (shutil.rmtree, r"val is not a whole saved data set"),
        (lambda val: (val / "snapshot.metadata").write_bytes(b"\x12\x011"), "never finished"),
        (lambda val: save_with_arrow(val, [[[1] * 99]], compression="zstd"), "compressed"),
    ],
)
def test_a_damaged_saved_set_is_named(saved, spoil, message):
    spoil(saved / "val")
    with pytest.raises(InputError, match=message):
        store.open_prepared(FULL, saved)


def test_the_first_format_still_opens(tmp_path):
    (tmp_path / "tokens").write_bytes(bytes.fromhex("0100 0200 50c4"))
    (tmp_path / "train.json").write_text('{"files": ["tokens"], "dtype": "<u2"}')
    runs = np.array([(0, 4, 1), (0, 0, 2)], [("file", "<i4"), ("offset", "<i8"), ("tokens", "<i8")])
    np.save(tmp_path / "train_runs.npy", runs)
    np.save(tmp_path / "train_starts.npy", [0, 1, 3])
    assert everything(tmp_path, "train").tolist() == [50_256, 1, 2]
