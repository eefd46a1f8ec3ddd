"""The table of docs/mini.md, from the records that `algoperf calibrate` leaves.

python scripts/mini_table.py [experiments/calibrate]
"""

import json
import sys
from pathlib import Path
from typing import Any

from algoperf.definitions import load_definition

HEADINGS = (
    "Workload | Target | Budget | Tuned point | Seeds that reach it | Median share | Seed spread | "
    "Best at a 30th of the rate | Seconds a trial"
)


def row(record: dict[str, Any]) -> str:
    attempt = record["attempts"][-1]
    batch_size = load_definition(record["workload"], "mini").batch_size

    def by_framework(name: str, form: str) -> str:
        return " / ".join(format(c["value"], form) for c in attempt["checks"] if c["name"] == name)

    cells = [
        f"`{record['workload']}`",
        f"{record['metric'].replace('mean_average_precision', 'mAP')} {attempt['target']}",
        f"{attempt['step_hint']} steps of {batch_size}",
        str(attempt["tuned_point"]),
        by_framework("tuned_hits", "d"),
        by_framework("median_share", ".0%"),
        by_framework("seed_spread", ".0%"),
        by_framework("slow_rate_best", ".3g"),
        " / ".join(f"{seconds:.0f}" for seconds in attempt["seconds"].values()),
    ]
    return f"| {' | '.join(cells)} |"


def main(root: str = "experiments/calibrate") -> None:
    print(f"| {HEADINGS} |\n{'|---' * (HEADINGS.count('|') + 1)}|")
    for path in sorted(Path(root).glob("*/calibration.json")):
        if (record := json.loads(path.read_text()))["fields"]:
            print(row(record))


if __name__ == "__main__":
    main(*sys.argv[1:])
