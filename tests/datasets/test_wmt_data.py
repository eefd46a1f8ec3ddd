"""From WMT's raw formats to batches."""

import dataclasses
import hashlib
import itertools
import shutil
import tarfile

import numpy as np
import pytest
from file_server import server  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st
from language_support import eval_batches, listing, measured, open_data
from support import shared

from algoperf import InputError
from algoperf.cli.main import main
from algoperf.data import store, stream, tfds
from algoperf.datasets.wmt import layout, preparation, raw_files, texts, tokenizer
from algoperf.workloads.language import order
from algoperf.workloads.wmt import DATASETS, packing

FULL = DATASETS["full"]
LEFT = b"und\rso\nzwei\n\nvier\n"
RIGHT = b"and so\n\nthree\nfour"


def stored(folder, sentences):
    layout.append(folder, "train", *layout.as_arrays(sentences))
    return layout.Pairs(folder, "train")


def plainly_packed(sentences, length):
    rows = []
    for number, pair in enumerate(sentences):
        kept = [side[: np.count_nonzero(side)] for side in pair]
        if number % length == 0 or any(
            sum(len(each[side]) for each in [*rows[-1], kept]) > length for side in range(2)
        ):
            rows.append([])
        rows[-1].append(kept)
    batch = {}
    for side, name in enumerate(layout.SIDES):
        cells = [
            [
                (token, position, segment * (token > 0))
                for segment, pair in enumerate(row, 1)
                for position, token in enumerate(pair[side])
            ]
            for row in rows
        ]
        padded = np.array([row + [(0, 0, 0)] * (length - len(row)) for row in cells])
        names = name, f"{name}_position", f"{name}_segmentation"
        batch |= dict(zip(names, np.moveaxis(padded, -1, 0), strict=True))
    return batch


def test_packing_is_the_reference_s(tmp_path):
    case = measured("wmt")["packing"]
    both = zip(case["sources"], case["target_sentences"], strict=True)
    split = stored(tmp_path, list(itertools.chain(*both)))
    batch = packing.fill(split, np.arange(10), packing.opens_row(split.index["known"], 8), 8)
    assert len(batch) == 6
    assert {name: array.tolist() for name, array in batch.items()} == {n: case[n] for n in batch}


SENTENCE = st.lists(st.sampled_from([0, 3, 4, 65_535]), max_size=5).map(lambda body: [*body, 2])


@settings(max_examples=20)
@given(st.lists(st.tuples(SENTENCE, SENTENCE), max_size=30), st.integers(0, 1500))
def test_any_stretch_of_rows_is_what_packing_in_turn_gives(tmp_path_factory, drawn, start):
    """With unknown tokens, pairs that are too long, and the ends of epochs and of windows."""
    length, drawn = 5, [*drawn, ([3, 0, 2], [4, 2])] * 100
    split = stored(tmp_path_factory.mktemp("pairs"), list(itertools.chain(*drawn)))
    shuffled, window = order.BufferedOrder(len(drawn), 4, 1), 256 * length
    expected = []
    while sum(len(each["inputs"]) for each in expected) < start + 300:
        taken = (drawn[index] for index in shuffled.take(len(expected) * window, window))
        expected.append(plainly_packed([x for x in taken if max(map(len, x)) <= length], length))
    for name, array in packing.PackedRows(split, shuffled, length).take(start, 300).items():
        assert np.array_equal(array, np.concatenate([x[name] for x in expected])[start:][:300])


def test_an_epoch_is_each_example_once_and_near_its_place():
    count, buffer = order.BLOCK + 5000, 1024
    first, second = order.BufferedOrder(count, buffer, 0).take(0, 2 * count).reshape(2, -1)
    for epoch in (first, second):
        assert np.array_equal(np.sort(epoch), np.arange(count))
        assert buffer // 2 < (epoch - np.arange(count)).max() <= buffer
    assert not np.array_equal(first, second)
    assert not np.array_equal(first, order.BufferedOrder(count, buffer, 1).take(0, count))
    assert np.array_equal(order.BufferedOrder(count, buffer, 0).take(count + 7, 9), second[7:16])


@pytest.mark.parametrize("name", ["wmt", "finewebedu_lm"])
def test_ranks_share_out_the_same_global_batch(name):
    data = open_data(name, "smoke")
    whole = data.train_batches(6, 0, stream.Shard())(11)
    shares = [data.train_batches(6, 0, stream.Shard(rank, 3))(11) for rank in range(3)]
    for key in ("inputs", "targets"):
        assert np.array_equal(np.concatenate([share[key] for share in shares]), whole[key])


def test_an_eval_leaves_out_pairs_that_are_too_long():
    rows = [batch.batch for batch in eval_batches(open_data("wmt", "smoke"), "test", 1)]
    lengths = [max((row[side] == 2).argmax() + 1 for side in layout.SIDES) for row in rows]
    limit = int(np.median(lengths))
    shorter = eval_batches(open_data("wmt", "smoke", **{"model.length": limit}), "test")
    assert sum(batch.real for batch in shorter) == sum(each <= limit for each in lengths) < 14
    with pytest.raises(InputError, match=r"No train pair .* fits model.length"):
        open_data("wmt", "smoke", **{"model.length": 2})
    with pytest.raises(InputError, match=r"model.vocab_size is 10"):
        open_data("wmt", "smoke", **{"model.vocab_size": 10})


def decoded(folder, split):
    words, found = tokenizer.Tokenizer(folder / tokenizer.FILE_NAME), layout.Pairs(folder, split)
    return [
        tuple(words.decode(found.tokens[start:][:size]) for start, size in zip(*entry, strict=True))
        for entry in found.index[["starts", "lengths"]].tolist()
    ]


@pytest.fixture
def raw(tmp_path):
    """A user's own pairs."""
    (folder := tmp_path / "raw").mkdir()
    for split in raw_files.SPLITS:
        (folder / f"{split}.de").write_bytes(LEFT)
        (folder / f"{split}.en").write_bytes(RIGHT)
    return folder


@pytest.fixture
def archives(tmp_path):
    (folder := tmp_path / "archives").mkdir()
    DATASETS["smoke"].generate(folder)
    return folder


def test_only_line_feeds_part_sentences_and_pairs_with_an_empty_side_are_dropped(raw, tmp_path):
    prepared = store.prepare(FULL, tmp_path, raw)
    assert sorted(decoded(prepared.folder, "test")) == [("und so", "and so"), ("vier", "four")]
    assert prepared.examples == dict.fromkeys(raw_files.SPLITS, 2) and not prepared.expected_sources
    assert not list(tmp_path.rglob("*.partial"))


def test_pairs_come_in_the_order_of_tensorflow_datasets(raw, tmp_path, monkeypatch):
    monkeypatch.setattr(preparation, "_PAIRS_PER_PART", 100)
    monkeypatch.setattr(preparation, "_BYTES_WORTH_PROCESSES", 0)
    keyed = {}
    for subset, stem in (("europarl_v7", "europarl-v7"), ("commoncrawl", "commoncrawl")):
        lines = [f"{subset} {number}" * (number != 5) for number in range(300)]
        for language in raw_files.LANGUAGES:
            (raw / f"{stem}.de-en.{language}").write_text("\n".join(lines))
        for number, line in enumerate(lines):
            keyed[hashlib.md5(f"train{subset}/0/{number}".encode()).digest()] = line
    in_order = [keyed[key] for key in sorted(keyed) if keyed[key]]
    bounds = [round(len(in_order) * shard / 16) for shard in range(17)]
    shards = [in_order[start:stop] for start, stop in itertools.pairwise(bounds)]
    expected = [
        line for turn in (0, 16, 32) for shard in shards for line in shard[turn : turn + 16]
    ]
    found = decoded(store.prepare(FULL, tmp_path, raw).folder, "train")
    assert found == [(line, line) for line in expected] and len(found) == 598


def test_shards_of_unequal_size_are_read_as_tf_data_interleaves_them():
    assert tfds.reading_order([40, 33, 40, 17])[-19:].tolist() == [
        *(104, 129, *range(32, 40), 72, *range(105, 113))
    ]


def test_a_segment_keeps_its_entities(raw, tmp_path):
    for name in raw_files.SUBSETS[-1].members:
        (raw / "dev").mkdir(exist_ok=True)
        (raw / name).write_text('<doc>\n<seg id="1">a &amp; b</seg>\n<p>\n<seg id="2">c</seg>\r\n')
    (text,) = raw_files.find(raw, "test")
    assert [pair.english for pair in text.pairs(tmp_path)] == [b"a &amp; b", b"c"]


def test_the_tokenizer_learns_from_the_first_ten_million_bytes():
    pair = "ü" * 249_999 + "x", "y" * 499_999
    assert list(tokenizer.training_text(itertools.repeat(pair))) == [*pair] * 10


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train.de", LEFT + b"mehr\n", r"train.en ends after 4 sentences, but .*train.de goes on"),
        ("train.de", b"eins\nf\xfcnf\n", r"train.de, line 2: not UTF-8"),
        ("test.en", b"x" * 2**20, r"test.en, line 1: it is far too long"),
        ("test.en", b"\n" * 4, r"The test files in .* hold no pair"),
        ("test.en", None, r"test.en is missing"),
        (tokenizer.FILE_NAME, b"text", r"not a SentencePiece model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_text_is_named(raw, tmp_path, name, content, message):
    (raw / name).unlink() if content is None else (raw / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        store.prepare(FULL, tmp_path, raw)
    assert not FULL.is_prepared(tmp_path)


def test_a_damaged_archive_is_named_and_the_others_are_not_read_again(
    archives, tmp_path, monkeypatch
):
    last = archives / "dev.tgz"
    whole = last.read_bytes()
    last.write_bytes(whole[:-20])
    with pytest.raises(InputError, match=r"dev.tgz is damaged.* so far is kept"):
        store.prepare(FULL, tmp_path, archives, allow_other_data=True)
    tarfile.open(last, "w:gz").close()
    with pytest.raises(InputError, match=r"dev.tgz lacks dev/newstest2013.de"):
        store.prepare(FULL, tmp_path, archives, allow_other_data=True)
    last.unlink()
    with pytest.raises(InputError, match=r"has no validation pairs. Add dev.tgz"):
        store.prepare(FULL, tmp_path, archives, allow_other_data=True)

    last.write_bytes(whole)
    read, gather = [], texts.gather
    monkeypatch.setattr(texts, "gather", lambda *args: read.append(args[0].paths) or gather(*args))
    assert store.prepare(FULL, tmp_path, archives, allow_other_data=True).examples["train"] == 56
    assert read == [[last], [last]]


def test_the_archives_are_downloaded(server, archives, tmp_path):  # noqa: F811
    server.files = {path.name: path.read_bytes() for path in archives.iterdir()}
    sources = tuple(itertools.starmap(server.remote, server.files.items()))
    dataset = dataclasses.replace(FULL, sources=sources, disk_bytes=0)
    prepared = store.prepare(dataset, tmp_path)
    assert prepared.examples == {"train": 56, "validation": 14, "test": 14}
    # The checksums hold, but so little text gives too few pieces.
    assert prepared.expected_sources
    assert not dataset.add_companions(prepared, None).expected_sources


@pytest.fixture
def reference_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("wmt14_translate", "wmt17_translate"):
        folder = tmp_path / "data" / "wmt" / name
        shutil.copytree(shared(f"samples/tfds/{name}"), folder, copy_function=shutil.copyfile)
    return folder.parent


def test_the_reference_s_folder_and_tokenizer_serve_as_they_are(reference_folder, tmp_path, capsys):
    def pair(example):
        return [example[language][0].decode() for language in raw_files.LANGUAGES]

    examples = {
        split: list(tfds.read(raw_files.tfds_folder(reference_folder, split), split, pair))
        for split in raw_files.SPLITS
    }
    own = reference_folder / tokenizer.FILE_NAME
    own.write_bytes(tokenizer.train(examples["test"], 200))
    before = listing(reference_folder.parent)
    assert main(["data", "list", f"--data_dir={reference_folder}"]) == 0
    assert " yes " in capsys.readouterr().out and not (tmp_path / "cache").exists()

    prepared = store.open_prepared(FULL, reference_folder)
    assert prepared.examples == {"train": 300, "validation": 50, "test": 50}
    for split, sentences in examples.items():
        expected = tokenizer.Tokenizer(own).encode(list(itertools.chain(*sentences)))
        assert layout.Pairs(prepared.folder, split).tokens.tolist() == list(
            itertools.chain(*expected)
        )
    cached = listing(tmp_path / "cache")
    assert store.open_prepared(FULL, reference_folder.parent) == prepared
    assert (listing(reference_folder.parent), listing(tmp_path / "cache")) == (before, cached)

    (prepared.folder / "train.tokens").unlink()
    assert store.open_prepared(FULL, reference_folder) == prepared
    own.unlink()
    assert store.open_prepared(FULL, reference_folder).fingerprint != prepared.fingerprint


def test_a_damaged_record_is_named(reference_folder):
    (shard,) = reference_folder.glob("wmt17*/*/*/*-train.tfrecord*")
    shard.write_bytes(shard.read_bytes()[:-5] + b"wrong")
    with pytest.raises(InputError, match=r"train.tfrecord-00000-of-00001, record 299, is damaged"):
        store.open_prepared(FULL, reference_folder)


def test_the_first_format_still_opens(tmp_path):
    (tmp_path / "test.tokens").write_bytes(bytes.fromhex("0701 0000 0200 0200"))
    entry = "0000000000000000 0300000000000000 03000000 01000000 02000000 01000000"
    (tmp_path / "test.index").write_bytes(bytes.fromhex(entry))
    batch = packing.fill(layout.Pairs(tmp_path, "test"), np.array([0]), np.array([True]), 3)
    assert (batch["inputs"].tolist(), batch["targets"].tolist()) == ([[263, 0, 0]], [[2, 0, 0]])
