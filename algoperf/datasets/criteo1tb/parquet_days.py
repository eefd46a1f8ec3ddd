"""The logs as Criteo now serves them: a folder of Parquet files a day."""

import datetime
import io
from collections.abc import Iterator
from pathlib import Path

from algoperf.data import parquet
from algoperf.datasets.criteo1tb import logs, parsing

_FIRST_DAY = datetime.date(2015, 2, 15)
_COLUMNS = [
    "label",
    *(f"integer_feature_{index + 1}" for index in range(parsing.NUMBERS)),
    *(f"categorical_feature_{index + 1}" for index in range(parsing.CATEGORIES)),
]
_ROWS_OF_A_BLOCK = parsing.BLOCK_BYTES // 250


def files_by_day(raw: Path) -> dict[int, list[Path]]:
    """In the folder, or where a download of the whole repository puts them."""
    found = {}
    for day in range(logs.HELD_OUT_DAY + 1):
        pattern = f"day={_FIRST_DAY + datetime.timedelta(day)}/[!._]*.parquet"
        if paths := sorted(raw.glob(pattern)) or sorted(raw.glob(f"data/{pattern}")):
            found[day] = paths
    return found


def line_blocks(path: Path) -> Iterator[tuple[int, bytes]]:
    """As the text format has these rows, so that one parser gives the features of both."""
    pyarrow = parquet.arrow()
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    for row, batch, _ in parquet.batches(path, _COLUMNS, _ROWS_OF_A_BLOCK):
        try:
            pyarrow.csv.write_csv(batch, text := io.BytesIO(), options)
        except pyarrow.ArrowException as error:
            raise parquet.unreadable(path, row, error) from None
        yield row + 1, text.getvalue()
