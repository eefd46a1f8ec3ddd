"""Holds the mini suite to what is known from larger runs. `make validity` runs it.

Each claim is printed with its 95% interval. The exit status is 1 if an interval contradicts its
claim, or if a trial or a search did not finish. A repeated command runs only the missing trials.
"""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import algoperf
from algoperf.cli.main import show_logs

LM, OGBG = "finewebedu_lm", "ogbg"
ABOVE_ONE, BELOW_ONE, NEAR_ONE = (1, math.inf), (0, 1), (1 / 1.2, 1.2)


class Claim(NamedTuple):
    text: str
    expected: tuple[float, float]
    value: float | None
    low: float | None
    high: float | None
    """A bound has no figure for its open end."""
    is_finished: bool
    """Whether every trial and every search behind the figures ended well."""

    @property
    def outcome(self) -> str:
        if not self.is_finished:
            return "UNFINISHED"
        least, most = self.expected
        low, high = self.low or 0, self.high or math.inf
        if least <= low and high <= most:
            return "holds"
        return "FAILS" if high < least or low > most else "undecided"

    def __str__(self) -> str:
        figures = "no figure"
        if self.value:
            figures = f"{self.value:.2f} ({self.low or 0:.2f} to {self.high or math.inf:.2f})"
        return f"{self.outcome:<12}{figures:<22}{self.text}"


def rankings(folder: Path, **flags: Any) -> Iterator[Claim]:
    algorithms = "adamw", "muon", "nadamw", "cautious_adamw", "lion"
    over_adamw = algoperf.compare(*algorithms, workloads=[LM, OGBG], experiment_dir=folder, **flags)
    over_nadamw = algoperf.score(folder, baseline="nadamw", output_dir=folder / "over_nadamw")
    for scores, name, claim, expected in (
        (over_adamw, "muon", "Muon is ahead of AdamW", ABOVE_ONE),
        (over_nadamw, "lion", "Lion is not ahead of NAdamW", BELOW_ONE),
        (over_adamw, "nadamw", "NAdamW is within 1.2 times of AdamW", NEAR_ONE),
        (over_adamw, "cautious_adamw", "Cautious AdamW is within 1.2 times of AdamW", NEAR_ONE),
    ):
        assert scores
        (entry,) = (entry for entry in scores["submissions"] if entry["name"] == name)
        for workload in (LM, OGBG):
            found = entry["workloads"][workload]
            low, high = found["speedup_interval"] or (None, None)
            sides = (
                each for each in scores["submissions"] if each["name"] in (name, scores["baseline"])
            )
            is_finished = entry["verdict"] != "incomplete" and all(
                side["workloads"][workload]["tuning"] == "tuned" for side in sides
            )
            figures = found["speedup"], low, high
            yield Claim(f"{claim} on {workload}.", expected, *figures, is_finished)


def trend(text: str, expected: tuple[float, float], *algorithms: str, **flags: Any) -> Claim:
    """The claim is about the last rung's speed-up over the first one's."""
    result = algoperf.compare(*algorithms, workloads=[LM], **flags)
    assert result
    (course,) = result["trends"]
    value, low, high = map(course["change"].get, ("speedup", "low", "high"))
    return Claim(f"{text} {course['sentence']}", expected, value, low, high, not course["obstacle"])


def claims(root: Path, **flags: Any) -> Iterator[Claim]:
    yield from rankings(root / "rankings", **flags)
    # SGD sets the targets, since it would miss Adam's, and a miss gives only a bound.
    text, algorithms = (
        "SGD falls further behind as the batch grows.",
        ("sgd=torch.optim.SGD", "adamw"),
    )
    folder = root / "batch_size"
    yield trend(
        text, ABOVE_ONE, *algorithms, vary="batch_size=1,4,16", experiment_dir=folder, **flags
    )
    text, folder = "Muon's gain shrinks as the run gets longer.", root / "length"
    yield trend(
        text, BELOW_ONE, "adamw", "muon", vary="length=1,2,4", experiment_dir=folder, **flags
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiment_dir", type=Path, default=Path("experiments/validity"))
    parser.add_argument("--data_dir", default=".cache/data")
    parser.add_argument("--rng_seed", type=int, default=0, help="the calibrations used 700 and 701")
    parser.add_argument("--jobs", type=int, default=2)
    flags = vars(parser.parse_args())
    show_logs()
    found = list(
        claims(flags.pop("experiment_dir"), framework="pytorch", gpus_per_trial=0, **flags)
    )
    print("", *found, sep="\n")
    return int(any(claim.outcome in ("FAILS", "UNFINISHED") for claim in found))


if __name__ == "__main__":
    raise SystemExit(main())
