"""Writes a trial's measurements to its two CSV files, and passes them on to dashboards."""

import contextlib
import csv
import io
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from algoperf import files
from algoperf.errors import InputError

EVALS = "eval_measurements.csv"
_MEASUREMENTS = "measurements.csv"
Row: TypeAlias = dict[str, Any]
# A crash may cut a character in two, and a spreadsheet may save notes in another encoding.
_KEEP_BYTES = "surrogateescape"


class Dashboard(Protocol):
    def write(self, rows: Iterable[Row]) -> None: ...

    def close(self) -> None: ...


class Table:
    """A CSV file that grows by appending. It is rewritten only when a new column appears."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._columns: list[str] = []

    def headings(self) -> list[str]:
        with self._reader() as reader:
            return list(reader.fieldnames or ())

    def rows(self) -> Iterator[Row]:
        """Streams back what was written, as text and without the empty cells."""
        with self._reader() as reader:
            for row in reader:
                yield {column: cell for column, cell in row.items() if cell and column is not None}

    def replace(self, rows: Sequence[Row]) -> None:
        self._columns = list(dict.fromkeys(itertools.chain(*rows)))
        self._rewrite(rows)

    def truncate(self, count: int) -> None:
        """Keeps only the first `count` rows, which also drops a last line that a crash cut off."""
        self._columns = self.headings() if count else []
        self._rewrite(itertools.islice(self.rows(), count))

    def append(self, rows: Sequence[Row]) -> None:
        columns = list(dict.fromkeys(itertools.chain(self._columns, *rows)))
        if columns != self._columns:
            self._columns = columns
            self._rewrite(itertools.chain(self.rows(), rows))
            return
        with files.storing(self.path), self.path.open("a", newline="", encoding="utf-8") as file:
            csv.DictWriter(file, columns, lineterminator="\n").writerows(rows)
            file.flush()
            os.fsync(file.fileno())

    @contextlib.contextmanager
    def _reader(self) -> Iterator[csv.DictReader]:
        if not self.path.exists():
            yield csv.DictReader([])
            return
        with self.path.open(newline="", encoding="utf-8-sig", errors=_KEEP_BYTES) as file:
            yield csv.DictReader(file)

    def _rewrite(self, rows: Iterable[Row]) -> None:
        if not self._columns:
            self.path.unlink(missing_ok=True)
            return
        with files.atomic_write(self.path) as binary:
            text = io.TextIOWrapper(binary, "utf-8", _KEEP_BYTES, newline="")
            writer = csv.DictWriter(text, self._columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
            text.detach()


class TrialLog:
    """A submission's `metrics_logger`. Rows wait in memory until the clock has stopped."""

    def __init__(self, folder: Path) -> None:
        self.rows_written = 0
        self._evals = Table(folder / EVALS)
        self._measurements = Table(folder / _MEASUREMENTS)
        self._dashboards: list[Dashboard] = []
        self._pending: list[Row] = []

    def append_scalar_metrics(self, metrics: Mapping[str, Any], global_step: int) -> None:
        row = {str(name): _scalar(value) for name, value in metrics.items()}
        self._pending.append(row | {"global_step": int(global_step)})

    def rewind(self, eval_rows: Sequence[Row], rows_written: int) -> None:
        """Drops what was logged after the checkpoint, since those steps will run again."""
        self._evals.replace(eval_rows)
        self._measurements.truncate(rows_written)
        self.rows_written = sum(1 for _ in self._measurements.rows())
        if rows_written:
            self._pending.clear()  # The first start has logged the rows from initialising.

    def add_dashboard(self, dashboard: Dashboard) -> None:
        self._dashboards.append(dashboard)
        dashboard.write(self._measurements.rows())

    def add_eval(self, row: Row) -> None:
        self._evals.append([row])
        self._pending.append(row)

    def flush(self) -> None:
        rows, self._pending = self._pending, []
        if rows:
            self._measurements.append(rows)
            self.rows_written += len(rows)
            for dashboard in self._dashboards:
                dashboard.write(rows)

    def close(self) -> None:
        for dashboard in self._dashboards:
            dashboard.close()


def require_appendable(folder: Path) -> None:
    """Refuses measurements in another CSV dialect, since a resume would rewrite and lose them."""
    table = Table(folder / _MEASUREMENTS)
    if (headings := table.headings()) and "global_step" not in headings:
        raise InputError(
            f"{table.path} does not begin with its headings, separated by commas, so the trial "
            "cannot resume. Did a spreadsheet save it with semicolons, or in another encoding? "
            "Save it as UTF-8, with commas between the cells and with decimal points."
        )


def _scalar(value: Any) -> Any:
    # A tensor is read at once, since it may be changed or donated before the next flush.
    if hasattr(value, "item"):
        return value.item()
    return value if value is None or isinstance(value, str | int) else float(value)
