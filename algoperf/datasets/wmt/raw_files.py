"""Finds the raw pairs, in archives, plain files or TFDS's shards, and reads them."""

import gzip
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from algoperf.data import archives, tfds, tfrecord
from algoperf.data.downloads import RemoteFile
from algoperf.datasets.wmt import grammar, tokenizer
from algoperf.errors import InputError

LANGUAGES = ("de", "en")
SPLITS = ("train", "validation", "test")

_SEGMENT = re.compile(rb'<seg id="\d+">(.*)</seg>')
_MAX_LINE_BYTES = 2**20
_MAX_FILE_BYTES = 2**32
_MAX_ARCHIVE_BYTES = 2**35
_MINI_PAIRS = {"train": 60_000, "validation": 256, "test": 128}
_SMOKE_PAIRS_PER_SUBSET = 14
_TFDS_NAMES = {
    "train": "wmt17_translate",
    "validation": "wmt14_translate",
    "test": "wmt14_translate",
}


class Pair(NamedTuple):
    german: bytes
    english: bytes
    key: bytes = b""
    """TensorFlow Datasets sorts a split by this. Its own shards are sorted already."""


class Subset(NamedTuple):
    name: str
    split: str
    archive: RemoteFile | None
    members: tuple[str, ...]


def _both(stem: str) -> tuple[str, ...]:
    return tuple(f"{stem}.{language}" for language in LANGUAGES)


_EUROPARL = RemoteFile(
    "http://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz",
    657_632_379,
    "0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7",
)
_COMMON_CRAWL = RemoteFile(
    "http://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz",
    918_311_367,
    "c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5",
)
_NEWS = RemoteFile(
    "http://data.statmt.org/wmt17/translation-task/training-parallel-nc-v12.tgz",
    168_591_139,
    "2b45f30ef1d550d302fd17dd3a5cbe19134ccc4c2cf50c2dae534aee600101a2",
)
_RAPID = RemoteFile(
    "http://data.statmt.org/wmt18/translation-task/rapid2016.tgz",
    161_050_516,
    "41557dd5d8f0ed3a6d98bce3b798b1a9d3b68361eb99d902329ddbb943a6b55a",
)
_DEV = RemoteFile(
    "http://data.statmt.org/wmt19/translation-task/dev.tgz",
    38_654_961,
    "7a7deccf82ebb05ba508dba5eb21356492224e8f630ec4f992132b029b4b25e7",
)
ARCHIVES = _EUROPARL, _COMMON_CRAWL, _NEWS, _RAPID, _DEV
SUBSETS = (
    Subset("europarl_v7", "train", _EUROPARL, _both("training/europarl-v7.de-en")),
    Subset("commoncrawl", "train", _COMMON_CRAWL, _both("commoncrawl.de-en")),
    Subset("newscommentary_v12", "train", _NEWS, _both("training/news-commentary-v12.de-en")),
    Subset("rapid_2016", "train", _RAPID, _both("rapid2016.de-en")),
    Subset("newstest2013", "validation", _DEV, _both("dev/newstest2013")),
    Subset(
        "newstest2014",
        "test",
        _DEV,
        ("dev/newstest2014-deen-src.de.sgm", "dev/newstest2014-deen-ref.en.sgm"),
    ),
)


class Text(NamedTuple):
    """A subset that is present: `paths` is its archive, or a file for each language."""

    subset: Subset
    paths: list[Path]

    def pairs(self, scratch: Path) -> Iterator[Pair]:
        subset, paths, shown = self.subset, self.paths, self.paths
        if len(paths) == 1:
            shown = [paths[0] / member for member in subset.members]
            paths = [scratch / f"unpacked.{language}" for language in LANGUAGES]
            wanted = dict(zip(subset.members, paths, strict=True))
            archives.extract(self.paths[0], wanted, _MAX_FILE_BYTES, _MAX_ARCHIVE_BYTES)
        for number, sides in enumerate(itertools.zip_longest(*map(_sentences, paths, shown))):
            if None in sides and any(side and side.strip() for side in sides):
                raise InputError(
                    f"{shown[sides.index(None)]} ends after {number:,} sentences, but "
                    f"{shown[1 - sides.index(None)]} goes on. They must pair up line by line."
                )
            if all(sides):
                key = tfds.shuffle_key(subset.split, f"{subset.name}/0/{number}")
                yield Pair(sides[0], sides[1], key)
        for path in set(paths) - set(self.paths):
            path.unlink()


class Records(NamedTuple):
    shard: tfds.Shard

    @property
    def paths(self) -> list[Path]:
        return [self.shard.path]

    def pairs(self, scratch: Path) -> Iterator[Pair]:
        return self.shard.read(_pair)


def _pair(example: tfrecord.Example) -> Pair:
    (german,), (english,) = (example[language] for language in LANGUAGES)
    german.decode(), english.decode()  # This refuses what is not UTF-8.
    return Pair(german, english)


def tfds_folder(raw: Path, split: str) -> Path | None:
    return tfds.find([raw], f"{_TFDS_NAMES[split]}/de-en/1.0.0")


def find(raw: Path, split: str) -> Sequence[Text | Records]:
    """Takes the benchmark's shards, else its subsets, else the user's `<split>.de` and `.en`."""
    if folder := tfds_folder(raw, split):
        return [Records(shard) for shard in tfds.shards(folder, split)]
    located = (_locate(raw, subset) for subset in SUBSETS if subset.split == split)
    if texts := list(filter(None, located)):
        return texts
    own = _locate(raw, Subset("own", split, None, _both(split)))
    return [own] if own else []


def require(raw: Path, split: str) -> Sequence[Text | Records]:
    if found := find(raw, split):
        return found
    archive = next(subset.archive for subset in SUBSETS if subset.split == split and subset.archive)
    raise InputError(
        f"{raw} has no {split} pairs. Add {archive.name}, or {_TFDS_NAMES[split]}/ from "
        f"TensorFlow Datasets, or {split}.de and {split}.en."
    )


def _locate(raw: Path, subset: Subset) -> Text | None:
    if subset.archive and (raw / subset.archive.name).is_file():
        return Text(subset, [raw / subset.archive.name])
    for paths in (
        [raw / member for member in subset.members],
        [raw / PurePosixPath(member).name for member in subset.members],
    ):
        absent = [path for path in paths if not path.is_file()]
        if not absent:
            return Text(subset, paths)
        if len(absent) == 1:
            raise InputError(f"{absent[0]} is missing, but the other language is there. Add it.")
    return None


def _sentences(path: Path, shown: Path) -> Iterator[bytes]:
    """Only a line feed ends one: the benchmark's sentences hold carriage returns."""
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), 1):
            if len(line) == _MAX_LINE_BYTES:
                raise InputError(f"{shown}, line {number:,}: it is far too long. Wrong file?")
            try:
                line.decode()
            except UnicodeDecodeError:
                raise InputError(
                    f"{shown}, line {number:,}: not UTF-8 text. Save it as UTF-8."
                ) from None
            if shown.suffix != ".sgm":
                yield line.removesuffix(b"\n")
            elif segment := _SEGMENT.match(line):
                yield segment[1]


def unpacked(raw: Path) -> list[Path]:
    paths = {path for split in SPLITS for source in find(raw, split) for path in source.paths}
    own_tokenizer = raw / tokenizer.FILE_NAME
    return sorted(paths | {own_tokenizer} if paths and own_tokenizer.exists() else paths)


def generate_mini(raw: Path) -> None:
    sentences = grammar.distinct_pairs()
    # The first pairs are the likeliest ones, so every split takes from one shuffled list.
    drawn = [next(sentences) for _ in range(sum(_MINI_PAIRS.values()))]
    np.random.default_rng(0).shuffle(drawn)
    for split, count in _MINI_PAIRS.items():
        taken, drawn = drawn[:count], drawn[count:]
        for language, lines in zip(LANGUAGES, zip(*taken, strict=True), strict=True):
            (raw / f"{split}.{language}").write_text("\n".join(lines) + "\n", "utf-8")


def generate(raw: Path) -> None:
    sentences = (pair for pair in grammar.distinct_pairs() if max(map(len, pair)) < 30)
    for archive in ARCHIVES:
        contents = {}
        for subset in (subset for subset in SUBSETS if subset.archive == archive):
            taken = [next(sentences) for _ in range(_SMOKE_PAIRS_PER_SUBSET)]
            for name, lines in zip(subset.members, zip(*taken, strict=True), strict=True):
                form = '<seg id="{0}">{1}</seg>\n' if name.endswith(".sgm") else "{1}\n"
                contents[name] = "".join(form.format(*row) for row in enumerate(lines, 1)).encode()
        (raw / archive.name).write_bytes(gzip.compress(archives.tar(contents)))
