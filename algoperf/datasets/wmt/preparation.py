"""From sentence pairs to tokens, at each scale."""

import dataclasses
import functools
import io
import shutil
import tarfile
from pathlib import Path

import numpy as np

from algoperf.data import conversions
from algoperf.data.builder import Part, Workshop, worker_count
from algoperf.data.downloads import sha256
from algoperf.data.processes import ProcessPool
from algoperf.data.store import Dataset, Locations, Prepared
from algoperf.datasets.wmt import corpus, grammar, pairs, tokenizer
from algoperf.datasets.wmt.texts import Texts
from algoperf.errors import InputError

_PUBLISHED_EXAMPLES = {"train": 5_906_184, "validation": 3_000, "test": 3_003}
_PAIRS_PER_PART = 2**15
_BYTES_WORTH_PROCESSES = 2**24

_MINI_PIECES, _SMOKE_PIECES = 384, 64
_MINI_PAIRS = {"train": 60_000, "validation": 256, "test": 128}
_SMOKE_PAIRS_PER_SUBSET = 14


def _raw_files(raw: Path) -> list[Path]:
    paths = {
        path for split in corpus.SPLITS for each in corpus.find(raw, split) for path in each.paths
    }
    own_tokenizer = raw / tokenizer.FILE_NAME
    return sorted(paths | {own_tokenizer} if paths and own_tokenizer.exists() else paths)


def _build(workshop: Workshop, pieces: int = tokenizer.PIECES) -> dict[str, int]:
    for split in corpus.SPLITS:
        corpus.require(workshop.raw, split)
    scratch = workshop.scratch()
    is_large = (
        sum(path.stat().st_size for path in _raw_files(workshop.raw)) > _BYTES_WORTH_PROCESSES
    )
    pool = ProcessPool(worker_count() if is_large else 0)
    texts = {split: Texts(scratch, split, pool) for split in corpus.SPLITS}
    examples = {split: len(each) for split, each in texts.items()}
    if empty := [split for split, count in examples.items() if not count]:
        raise InputError(f"The {empty[0]} files in {workshop.raw} hold no pair. Replace them.")

    path = workshop.raw / tokenizer.FILE_NAME
    if not path.exists():
        train = functools.partial(_train_tokenizer, texts["train"], pieces)
        scratch.make([Part("tokenizer", texts["train"].stamp, train)])
        path = scratch.folder / "tokenizer" / tokenizer.FILE_NAME
    words, checksum = tokenizer.Tokenizer(path), sha256(path)
    shutil.copyfile(path, workshop.folder / tokenizer.FILE_NAME)

    for split, text in texts.items():
        parts = [
            Part(
                f"{split}-{start}",
                text.stamp + checksum,
                functools.partial(_encode, words, text, start),
            )
            for start in range(0, len(text), _PAIRS_PER_PART)
        ]
        scratch.make(parts)
        for part in parts:
            with np.load(scratch.folder / part.name / "pairs.npz") as arrays:
                pairs.append(workshop.folder, split, *arrays.values())
    workshop.is_published_data = examples == _PUBLISHED_EXAMPLES
    return examples


def _train_tokenizer(text: Texts, pieces: int, folder: Path) -> None:
    (folder / tokenizer.FILE_NAME).write_bytes(tokenizer.train(text.read(), pieces))


def _encode(words: tokenizer.Tokenizer, text: Texts, start: int, folder: Path) -> None:
    sentences = [side for pair in text.read(start, start + _PAIRS_PER_PART) for side in pair]
    np.savez(folder / "pairs.npz", *pairs.as_arrays(words.encode(sentences)))


def _reference_folder(data_dir: Path) -> Path | None:
    folders = data_dir, data_dir / "wmt"
    return next((folder for folder in folders if corpus.tfds_folder(folder, "train")), None)


def _adopt(data_dir: Path) -> Prepared | None:
    folder = _reference_folder(data_dir)
    return conversions.converted(DATASETS["full"], folder) if folder else None


def _check_tokenizer(prepared: Prepared, locations: Locations) -> Prepared:
    pieces = tokenizer.Tokenizer(prepared.folder / tokenizer.FILE_NAME).pieces
    is_expected = prepared.expected_sources and pieces == tokenizer.PIECES
    return dataclasses.replace(prepared, expected_sources=is_expected)


def _generate_text(raw: Path) -> None:
    sentences = grammar.distinct_pairs()
    # The first pairs are the likeliest ones, so every split takes from one shuffled list.
    drawn = [next(sentences) for _ in range(sum(_MINI_PAIRS.values()))]
    np.random.default_rng(0).shuffle(drawn)
    for split, count in _MINI_PAIRS.items():
        taken, drawn = drawn[:count], drawn[count:]
        for language, lines in zip(corpus.LANGUAGES, zip(*taken, strict=True), strict=True):
            (raw / f"{split}.{language}").write_text("\n".join(lines) + "\n", "utf-8")


def _generate_archives(raw: Path) -> None:
    sentences = (pair for pair in grammar.distinct_pairs() if max(map(len, pair)) < 30)
    for archive in corpus.ARCHIVES:
        with tarfile.open(raw / archive.name, "w:gz") as packed:
            for subset in (each for each in corpus.SUBSETS if each.archive == archive):
                taken = [next(sentences) for _ in range(_SMOKE_PAIRS_PER_SUBSET)]
                for name, lines in zip(subset.members, zip(*taken, strict=True), strict=True):
                    form = '<seg id="{0}">{1}</seg>\n' if name.endswith(".sgm") else "{1}\n"
                    content = "".join(form.format(*line) for line in enumerate(lines, 1)).encode()
                    member = tarfile.TarInfo(name)
                    member.size = len(content)
                    packed.addfile(member, io.BytesIO(content))


DATASETS: dict[str, Dataset] = {
    "full": Dataset(
        "wmt",
        "full",
        "5.9 million German-English sentence pairs",
        "WMT17 and WMT14 translation tasks (statmt.org); under each corpus's own terms",
        4_500_000_000,
        _build,
        corpus.ARCHIVES,
        unpacked=_raw_files,
        adopt=_adopt,
        can_adopt=_reference_folder,
        add_companions=_check_tokenizer,
    ),
    "mini": Dataset(
        "wmt",
        "mini",
        "60,384 sentence pairs in two invented languages",
        "generated",
        25_000_000,
        functools.partial(_build, pieces=_MINI_PIECES),
        generate=_generate_text,
    ),
    "smoke": Dataset(
        "wmt",
        "smoke",
        "84 such pairs",
        "generated",
        1_000_000,
        functools.partial(_build, pieces=_SMOKE_PIECES),
        generate=_generate_archives,
    ),
}
