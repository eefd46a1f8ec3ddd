"""The entries of the MLCommons leaderboards."""

import math
from pathlib import Path
from typing import NamedTuple

from algoperf import files
from algoperf.errors import InputError

CREDIT = "Published entries: MLCommons AlgoPerf results, Apache-2.0."
SUFFIX = " (published)"


class Entry(NamedTuple):
    framework: str
    score: float
    seconds: dict[str, float]


def published_entries(rules: str, tuning_ruleset: str) -> dict[str, Entry]:
    pools = files.read_json(Path(__file__).with_name("published.json"))[rules]
    if tuning_ruleset not in pools:
        raise InputError(
            f"Under rules {rules}, entries are published for {' and '.join(pools)} tuning only, "
            f"and these logs count as {tuning_ruleset} tuning. Drop --with_published, or if the "
            "logs do not record their ruleset, give --tuning_ruleset."
        )
    return {
        name + SUFFIX: Entry(
            entry["framework"],
            entry["published_score"],
            {workload: time or math.inf for workload, time in entry["seconds"].items()},
        )
        for name, entry in pools[tuning_ruleset].items()
    }
