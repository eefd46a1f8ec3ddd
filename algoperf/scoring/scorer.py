"""A scoring from start to end: reads the logs, computes the results, and writes the files."""

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple

from algoperf import files
from algoperf.errors import InputError
from algoperf.scoring import manifest, outputs, tables
from algoperf.scoring.notes import Notes
from algoperf.scoring.pool import gather
from algoperf.scoring.results import Results
from algoperf.scoring.settings import ScoreSettings
from algoperf.scoring.tuned import outputs as tuned_outputs
from algoperf.scoring.tuned import sentences, tidy
from algoperf.scoring.tuned import tables as tuned_tables
from algoperf.scoring.tuned.findings import Findings


class Scoring(NamedTuple):
    results: Results
    findings: Findings | None
    """Only an adaptive comparison has findings. Their verdicts replace those of `results`."""

    def as_json(self) -> dict[str, Any]:
        content = outputs.as_json(self.results)
        return tuned_outputs.as_json(self.findings, content) if self.findings else content


def score(directory: str | os.PathLike[str] | None = None, **flags: Any) -> dict[str, Any]:
    """Scores a folder of logs, and returns the content of `scores.json`.

    The keywords are the flags of `algoperf score`, and the same files are written.
    """
    settings = ScoreSettings(**flags)
    scoring = score_logs(settings.folder(directory), settings)
    write_files(scoring, settings)
    return scoring.as_json()


def score_logs(directory: Path, settings: ScoreSettings) -> Scoring:
    root, notes = files.expanded(directory).absolute(), Notes()
    comparison = manifest.read(root)
    if comparison and comparison.is_adaptive and not comparison.is_finished:
        raise InputError(
            f"The comparison in {root} is unfinished. Go on with: {comparison.command}"
        )
    if comparison:
        settings = dataclasses.replace(settings, cost=settings.cost or comparison.cost)
    pool = gather(root, settings, notes, comparison)
    is_mixed = len(set(map(pool.is_ours, pool.studies))) > 1 and not pool.published
    cost = settings.cost or ("steps" if is_mixed else "seconds")
    settings = dataclasses.replace(settings, cost=cost)
    results, findings = Results(pool, settings, notes), None
    if comparison and comparison.is_adaptive:
        findings = Findings(comparison, results)
    elif settings.margin is not None:
        raise InputError("--margin is for a comparison that was tuned adaptively. Drop it.")
    notes.log()
    results.notes = notes.shareable(root)
    return Scoring(results, findings)


def write_files(scoring: Scoring, settings: ScoreSettings) -> Path:
    """Returns the file that a person should open."""
    folder, (results, findings) = files.expanded(settings.output_dir), scoring
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--output_dir: cannot use {folder}: {error.strerror}.") from None
    outputs.write_scores(results, scoring.as_json(), folder)
    if findings:
        captions = [*sentences.captions(findings), *tables.remarks(findings.rivals, results.cost)]
        outputs.write_table(folder, "leaderboard", tuned_tables.verdicts(findings), captions)
        outputs.write_table(folder, "by_workload", tuned_tables.by_workload(findings), captions)
        for name, rows in tidy.tables(findings).items():
            outputs.write_rows(folder / f"{name}.csv", rows)
    else:
        captions = [*tables.captions(results), *tables.remarks(results.submissions, results.cost)]
        outputs.write_table(folder, "leaderboard", tables.leaderboard(results), captions)
    if not settings.report:
        return folder / "leaderboard.md"
    # The import is late, because matplotlib takes longer to load than a small scoring takes.
    from algoperf.scoring.report import write_report

    return write_report(results, findings, folder)
