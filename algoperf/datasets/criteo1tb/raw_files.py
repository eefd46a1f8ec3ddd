"""The click logs as Criteo serves them: for each day, text or a folder of Parquet files."""

import datetime
import gzip
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from algoperf.data import parquet
from algoperf.data.archives import read_line_blocks
from algoperf.data.downloads import GatedFile
from algoperf.datasets.criteo1tb import layout, parsing

_PAGE = "https://huggingface.co/datasets/criteo/CriteoClickLogs"
# No checksums are published, so this matches no file, and the days count as unpacked files.
DAYS = GatedFile("the set of day_0.gz to day_23.gz, or of day=2015-* folders", 0, "", _PAGE)

_FIRST_DAY = datetime.date(2015, 2, 15)
_COLUMNS = [
    "label",
    *(f"integer_feature_{index + 1}" for index in range(parsing.NUMBERS)),
    *(f"categorical_feature_{index + 1}" for index in range(parsing.CATEGORIES)),
]
_SMOKE_ROWS = {0: 120, 1: 80, layout.HELD_OUT_DAY: 75}
_ROWS_OF_A_BLOCK = parsing.BLOCK_BYTES // 250


def by_log(raw: Path) -> dict[str, list[Path]]:
    """Maps the name of each prepared log to its raw files.

    A day comes from its pieces, else from one text file (compressed by choice), else from Parquet.
    """
    names = {path: name for path, name in layout.named(raw).items() if path.is_file()}
    in_parquet = _parquet_by_day(raw)
    chosen: dict[str, list[Path]] = {}
    for day in sorted({*(name.day for name in names.values()), *in_parquet}):
        if paths := [path for path, name in names.items() if name.day == day]:
            pieces = [path for path in paths if names[path].piece is not None]
            texts = pieces or [max(paths, key=lambda path: path.suffix == ".gz")]
            chosen |= {path.stem: [path] for path in texts}
        else:
            chosen[f"day_{day}"] = in_parquet[day]
    return chosen


def unpacked(raw: Path) -> list[Path]:
    return [path for paths in by_log(raw).values() for path in paths]


def is_parquet(path: Path) -> bool:
    return path.suffix == ".parquet"


def _parquet_by_day(raw: Path) -> dict[int, list[Path]]:
    """Looks in the folder, and where a download of the whole repository puts the files."""
    found = {}
    for day in range(layout.HELD_OUT_DAY + 1):
        pattern = f"day={_FIRST_DAY + datetime.timedelta(day)}/[!._]*.parquet"
        if paths := sorted(raw.glob(pattern)) or sorted(raw.glob(f"data/{pattern}")):
            found[day] = paths
    return found


def read_blocks(path: Path) -> Iterator[tuple[int, bytes]]:
    """Blocks of whole lines of text, each with the number of its first line."""
    if is_parquet(path):
        return _parquet_blocks(path)
    return read_line_blocks(path, parsing.BLOCK_BYTES)


def _parquet_blocks(path: Path) -> Iterator[tuple[int, bytes]]:
    """Writes the rows as text, so that one parser gives the features of both formats."""
    pyarrow = parquet.arrow()
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    for row, batch, _ in parquet.batches(path, _COLUMNS, _ROWS_OF_A_BLOCK):
        try:
            pyarrow.csv.write_csv(batch, text := io.BytesIO(), options)
        except pyarrow.ArrowException as error:
            raise parquet.unreadable(path, row, error) from None
        yield row + 1, text.getvalue()


def generated_lines(count: int, seed: int) -> bytes:
    """Rows with long-tailed ids and empty fields. The label shows in the first number."""
    generator = np.random.default_rng(seed)
    labels = generator.integers(2, size=(count, 1))
    numbers = generator.lognormal(2, 2, (count, parsing.NUMBERS)).astype(int) - 2
    numbers[:, :1] += 100 * labels
    ids = generator.zipf(1.2, (count, parsing.CATEGORIES)) % 2**31 * 2_654_435_761 % 2**32
    features = np.hstack([numbers.astype(str), np.char.mod("%08x", ids)])
    features[generator.random(features.shape) < 0.1] = ""
    rows = np.hstack([labels.astype(str), features]).tolist()
    return "".join("\t".join(row) + "\n" for row in rows).encode()


def generate(raw: Path) -> None:
    for day, count in _SMOKE_ROWS.items():
        (raw / f"day_{day}.gz").write_bytes(gzip.compress(generated_lines(count, day)))
