"""A scoring from start to end: reads the logs, computes the results, and writes the files."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from algoperf import files
from algoperf.errors import InputError
from algoperf.scoring import outputs
from algoperf.scoring.logs import Notes
from algoperf.scoring.pool import gather
from algoperf.scoring.results import Results, compute
from algoperf.scoring.settings import ScoreSettings


def score(directory: str | os.PathLike[str], **flags: Any) -> dict[str, Any]:
    """Scores a folder of logs, and returns the content of `scores.json`.

    The keywords are the flags of `algoperf score`, and the same files are written.
    """
    settings = ScoreSettings(**flags)
    results = score_logs(Path(directory), settings)
    write_files(results, settings)
    return outputs.as_json(results)


def score_logs(
    directory: Path, settings: ScoreSettings, only: Collection[Path] | None = None
) -> Results:
    """`only` names the folders of the trials that count."""
    notes = Notes()
    results = compute(gather(files.expanded(directory), settings, notes, only), settings, notes)
    notes.log()
    return results


def write_files(results: Results, settings: ScoreSettings) -> Path:
    """Returns the file that a person should open."""
    folder = files.expanded(settings.output_dir)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--output_dir: cannot use {folder}: {error.strerror}.") from None
    outputs.write_tables(results, folder)
    if not settings.report:
        return folder / "leaderboard.md"
    # Imported late, because matplotlib takes longer to load than a small scoring takes.
    from algoperf.scoring.report import write_report

    return write_report(results, folder)
