"""The memory and time that WMT's and FineWeb-Edu's batches take, and again with ten times the data.

    python benchmarks/language_loaders.py

The sets are generated: real lengths, and files of zeros. Memory is the most that the loader has
allocated; the pages of files, which the system drops as it needs, are left out.
"""

import os
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import ratios

from algoperf import workloads
from algoperf.data import stream
from algoperf.data.store import Prepared
from algoperf.datasets.finewebedu.layout import RUN, write_index
from algoperf.datasets.wmt import layout, tokenizer
from algoperf.definitions import load_definition
from algoperf.workloads.wmt import base

EXAMPLES = 300_000
BATCHES, STRIDE, TURNS = 100, 40, 3


def zeros(path: Path, count: int) -> None:
    path.touch()
    os.truncate(path, count * tokenizer.TOKEN.itemsize)


def write_pairs(folder: Path, count: int) -> None:
    lengths = np.random.default_rng(0).integers(5, 55, (count, 2))
    index = np.empty(count, layout.ENTRY)
    index["starts"] = lengths.cumsum().reshape(-1, 2) - lengths
    index["lengths"] = index["known"] = lengths
    index.tofile(folder / "train.index")
    zeros(folder / "train.tokens", lengths.sum())
    (folder / tokenizer.FILE_NAME).write_bytes(tokenizer.train([("ja", "yes")], 16))


def write_documents(folder: Path, count: int) -> None:
    generator, runs = np.random.default_rng(0), np.zeros(count, RUN)
    runs["tokens"] = lengths = generator.integers(50, 2010, count)
    runs["offset"] = (lengths.cumsum() - lengths) * tokenizer.TOKEN.itemsize
    zeros(folder / "tokens", lengths.sum())
    write_index(folder, "train", ["tokens"], tokenizer.TOKEN, generator.permutation(runs))


def measure(name: str, folder: Path, count: int) -> tuple[float, float]:
    """Megabytes, over positions spread through the stream; and milliseconds a batch."""
    definition = load_definition(name)
    tracemalloc.start()
    data = workloads.open_data(definition, Prepared(folder, {"train": count}, True, False, ""))
    batches = data.train_batches(definition.baseline_batch_size, 0, stream.Shard())
    for position in range(0, BATCHES * STRIDE, STRIDE):
        batches(position)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    began = time.perf_counter()
    for position in range(BATCHES):
        batches(position)
    return peak / 1e6, 1e3 * (time.perf_counter() - began) / BATCHES


def main() -> None:
    base.corpus_bleu([""], [""])  # Its imports are no part of a loader.
    for name, write in {"wmt": write_pairs, "finewebedu_lm": write_documents}.items():
        with tempfile.TemporaryDirectory() as large, tempfile.TemporaryDirectory() as small:
            sets = {Path(large): 10 * EXAMPLES, Path(small): EXAMPLES}
            for each in sets.items():
                write(*each)
            turns = [[measure(name, *each) for each in sets.items()] for _ in range(TURNS)]
        for index, (figure, unit) in enumerate([("memory", "MB"), ("time a batch", "ms")]):
            pairs = [(more[index], fewer[index]) for more, fewer in turns]
            ratios.show(f"The {name} loader's {figure} with ten times the data", pairs, unit, "1x")


if __name__ == "__main__":
    main()
