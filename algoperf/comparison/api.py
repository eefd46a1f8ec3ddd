"""The Python function behind `algoperf compare`."""

import os
from typing import Any

from algoperf.comparison.ladder import Ladder
from algoperf.comparison.procedure import Comparison
from algoperf.comparison.study_file import with_study_file
from algoperf.scoring.trend import outputs as trend_outputs
from algoperf.scoring.trend.findings import Trend


def compare(*algorithms: str | os.PathLike[str], **flags: Any) -> dict[str, Any] | None:
    """Runs a comparison, and returns the content of its `scores.json`; for a dry run, None.

    The arguments and keywords are those of `algoperf compare`. With `vary`, the result is the
    content of `trend.json`.
    """
    comparison = comparison_for(list(map(str, algorithms)), flags)
    comparison.run()
    if comparison.settings.dry_run:
        return None
    result, _ = comparison.score()
    return trend_outputs.as_json(result) if isinstance(result, Trend) else result.as_json()


def comparison_for(arguments: list[str], flags: dict[str, Any]) -> Comparison | Ladder:
    settings = with_study_file(arguments, flags)
    return Ladder(settings) if settings.vary else Comparison(settings)
