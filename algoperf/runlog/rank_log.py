"""Each rank's messages, in a file of its own."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from absl import logging as absl_logging

from algoperf import files


class _File(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Ignores a full disk, which the next checkpoint reports."""


@contextlib.contextmanager
def kept_in(folder: Path, rank: int) -> Iterator[logging.Logger]:
    """The file gets info messages too, even where the terminal does not.

    The logger that is yielded writes to the file alone.
    """
    with files.storing(folder):
        folder.mkdir(parents=True, exist_ok=True)  # This host may not share the first one's disk.
        file = _File(folder / f"rank_{rank}.log", encoding="utf-8")
    file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger = absl_logging.get_absl_logger()
    level, shown = logger.level, logger.getEffectiveLevel()

    def copy(record: logging.LogRecord) -> bool:
        file.handle(record)
        return record.levelno >= shown

    private = logging.Logger("rank")
    private.addHandler(file)
    logger.setLevel(min(shown, logging.INFO))
    logger.addFilter(copy)
    try:
        yield private
    finally:
        logger.removeFilter(copy)
        logger.setLevel(level)
        with contextlib.suppress(OSError):
            file.close()
