"""Progress bars for work that is measured in bytes."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from rich import progress
from rich.console import Console

_FEWEST_BYTES = 5_000_000


@contextlib.contextmanager
def byte_progress(label: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. With no terminal, one line shows at the end.

    Work that is over in a moment shows nothing.
    """
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    if total < _FEWEST_BYTES:
        yield lambda count: None
        return
    with progress.Progress(*columns, console=Console(stderr=True)) as bar:
        yield functools.partial(bar.advance, bar.add_task(label, total=total, completed=done))
