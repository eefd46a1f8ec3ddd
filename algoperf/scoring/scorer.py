"""A scoring from start to end: reads the logs, computes the results, and writes the files."""

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple

from algoperf import files
from algoperf.errors import InputError
from algoperf.runlog import layout
from algoperf.scoring import manifest, outputs
from algoperf.scoring.pool import gather
from algoperf.scoring.results import Results
from algoperf.scoring.settings import ScoreSettings
from algoperf.scoring.tuned.findings import Findings


class Scoring(NamedTuple):
    results: Results
    findings: Findings | None
    """Only an adaptive comparison has findings. Their verdicts replace those of `results`."""

    def as_json(self) -> dict[str, Any]:
        return outputs.as_json(self.results, self.findings)


def score(directory: str | os.PathLike[str] | None = None, **flags: Any) -> dict[str, Any]:
    """Scores a folder of logs, and returns the content of `scores.json`.

    The keywords are the flags of `algoperf score`, and the same files are written.
    """
    settings = ScoreSettings(**flags)
    scoring = score_logs(settings.folder(directory), settings)
    write_files(scoring, settings)
    return scoring.as_json()


def score_logs(directory: Path, settings: ScoreSettings) -> Scoring:
    root = files.expanded(directory).absolute()
    comparison = manifest.read(root)
    rungs = sorted(path.parent.name for path in root.glob(f"*/{layout.MANIFEST}"))
    if not comparison and (rungs := list(filter(layout.RUNG.fullmatch, rungs))):
        raise InputError(
            f"{root} holds a trend. Repeat its command to write its report again, or score the "
            f"folder of one rung: {', '.join(rungs)}."
        )
    if comparison and comparison.is_adaptive and not comparison.is_finished:
        raise InputError(
            f"The comparison in {root} is unfinished. Go on with: {comparison.command}"
        )
    if comparison:
        settings = dataclasses.replace(settings, cost=settings.cost or comparison.cost)
    pool = gather(root, settings, comparison)
    is_mixed = len(set(map(pool.is_ours, pool.studies))) > 1 and not pool.published
    cost = settings.cost or ("steps" if is_mixed else "seconds")
    if settings.margin is not None and not pool.is_tuned:
        raise InputError("--margin is for a comparison that was tuned adaptively. Drop it.")
    results = Results(pool, dataclasses.replace(settings, cost=cost))
    return Scoring(results, Findings(comparison, results) if comparison and pool.is_tuned else None)


def write_files(scoring: Scoring, settings: ScoreSettings) -> Path:
    """Returns the file that a person should open."""
    folder, (results, findings) = files.expanded(settings.output_dir), scoring
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--output_dir: cannot use {folder}: {error.strerror}.") from None
    outputs.write_scores(results, findings, folder)
    outputs.write_tables(results, findings, folder)
    if not settings.report:
        return folder / "leaderboard.md"
    # The import is late, because matplotlib takes longer to load than a small scoring takes.
    from algoperf.scoring.report import write_report

    return write_report(results, findings, folder)
