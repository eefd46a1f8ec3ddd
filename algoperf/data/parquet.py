"""Reads Parquet files a few rows at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from algoperf.errors import InputError, missing_extra


def arrow() -> ModuleType:
    try:
        import pyarrow.csv
        import pyarrow.ipc
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("pyarrow", "text") from None
    return pyarrow


def unreadable(path: Path, row: int, problem: object) -> InputError:
    return InputError(f"Cannot read {path} from row {row:,} ({problem}). Replace it.")


def batches(path: Path, columns: Sequence[str], rows: int) -> Iterator[tuple[int, Any, int]]:
    """The number of each batch's first row, those columns in order, and its share of the bytes."""
    pyarrow, row = arrow(), 0
    try:
        with pyarrow.parquet.ParquetFile(
            path, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
        ) as file:
            if missing := [name for name in columns if name not in file.schema_arrow.names]:
                raise ValueError(f"there is no column called {missing[0]}")
            row_bytes = path.stat().st_size / max(1, file.metadata.num_rows)
            for batch in file.iter_batches(rows, columns=columns, use_threads=False):
                yield row, batch.select(columns), round(len(batch) * row_bytes)
                row += len(batch)
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise unreadable(path, row, error) from None
