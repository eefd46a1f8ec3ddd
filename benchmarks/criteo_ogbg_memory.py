"""The most memory that a loader allocates in one epoch, on generated data of two sizes.

python benchmarks/criteo_ogbg_memory.py
"""

import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import ratios

from algoperf import workloads
from algoperf.data import store, stream
from algoperf.datasets.criteo1tb.raw_files import generated_lines
from algoperf.datasets.ogbg.raw_files import generate
from algoperf.definitions import load_definition


def clicks(raw: Path, count: int) -> None:
    (raw / "day_0_00").write_bytes(generated_lines(1024, 0) * (count // 1024))
    (raw / "day_23_00").write_bytes(generated_lines(2, 1))


def molecules(raw: Path, count: int) -> None:
    generate(raw, (count, 1, 1))


def peak_bytes(name: str, write: Callable[[Path, int], None], count: int, prepare: bool) -> int:
    definition = load_definition(name)
    dataset, batch_size = workloads.dataset_of(definition), definition.baseline_batch_size
    with tempfile.TemporaryDirectory() as folder:
        write(raw := Path(folder), count)
        if prepare:
            store.prepare(dataset, raw, raw)
        tracemalloc.start()
        prepared = store.open_prepared(dataset, raw)
        tracemalloc.reset_peak()  # The buffer for the manifest would hide a small loader.
        data = workloads.open_data(definition, prepared)
        load = data.train_batches(batch_size, 0, stream.Shard())
        for position in range(count // batch_size + 1):
            load(position)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return peak


def main() -> None:
    for label, name, write, count, prepare in (
        ("criteo1tb, prepared", "criteo1tb", clicks, 262_144, True),
        ("criteo1tb, text", "criteo1tb", clicks, 262_144, False),
        ("ogbg", "ogbg", molecules, 4096, True),
    ):
        pair = [peak_bytes(name, write, each, prepare) / 1e6 for each in (10 * count, count)]
        ratios.show(f"The loader's memory ({label}) with ten times the data", [pair], "MB", "1x")


if __name__ == "__main__":
    main()
