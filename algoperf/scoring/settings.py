"""The settings of `algoperf score`. Its flags and its `--help` are made from these fields."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from algoperf.errors import InputError
from algoperf.flag_fields import Group, Settings
from algoperf.rules import DEFAULT_RULES, RULES, TUNING_RULESETS

COSTS = ("seconds", "steps", "examples")
DEFAULT_MARGIN = 0.1
CONDITIONS = (
    *("hardware", "framework", "precision", "micro_batches", "torch_compile", "count_passes"),
    *("code", "data", "definition", "rules", "trials", "harness"),
)

_WHICH, _HOW, _OUTPUT = Group("Which logs"), Group("How to score"), Group("Output")
_MLCOMMONS = Group("As in MLCommons' score_submissions.py")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScoreSettings(Settings):
    include_submissions: Sequence[str] = _WHICH.flag(
        (), "Scores only these submissions.", commas=True
    )
    exclude_submissions: Sequence[str] = _WHICH.flag((), "Skips these submissions.", commas=True)
    workloads: Sequence[str] = _WHICH.flag((), "Scores on these workloads only.", commas=True)
    with_published: bool = _WHICH.flag(
        False, "Adds the entries of the MLCommons leaderboard. Your logs must be at full scale."
    )

    rules: str | None = _HOW.flag(
        None,
        f"Selects the version of the rules. The default is that of the logs, or {DEFAULT_RULES}.",
        choices=RULES,
    )
    tuning_ruleset: str | None = _HOW.flag(
        None,
        "Selects the ruleset. The default is that of the logs, or external.",
        choices=TUNING_RULESETS,
    )
    baseline: str | None = _HOW.flag(
        None,
        "Names the submission that the others are compared with. The default is the first of "
        "these that exists: the comparison's baseline, 'baseline', 'nadamw', the first by name.",
    )
    cost: str = _HOW.flag(
        "",
        "Sets what is counted until a trial reaches the target. The default is seconds, except "
        "that a comparison keeps its own cost, and that steps are counted if logs from algoperf "
        "and from the MLCommons code are mixed.",
        choices=COSTS,
    )
    margin: float | None = _HOW.flag(
        None,
        "Takes a fraction. With 0.1, two adaptively tuned algorithms are called equivalent if the "
        "speed-up's 95% interval lies between 0.9 and 1.1. The default is the comparison's margin.",
        at_least=0,
        below=1,
    )
    allow_unequal: Sequence[str] = _HOW.flag(
        (),
        "Compares results although these conditions differ between them.",
        choices=CONDITIONS,
        commas=True,
    )
    strict: bool = _HOW.flag(
        False,
        "Stops at a log that would otherwise be skipped, and requires the numbers of studies, "
        "trials and workloads that the rules prescribe.",
    )
    as_published: bool = _HOW.flag(
        False,
        "Picks each study's trial as the MLCommons leaderboard did: the one that reached the "
        "target after the fewest evals, which is not always the fastest.",
    )

    output_dir: str = _OUTPUT.flag("scoring_results", "Names the folder for the results.")
    report: bool = _OUTPUT.flag(True, "Writes report.html and the figures.")

    submission_directory: str | None = _MLCOMMONS.flag(None, "Names the logs, instead of DIR.")
    self_tuning_ruleset: bool = _MLCOMMONS.flag(False, "Means the same as --tuning_ruleset=self.")
    compute_performance_profiles: bool = _MLCOMMONS.flag(
        False, "Has no effect, because performance profiles are always computed."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.self_tuning_ruleset:
            if self.tuning_ruleset not in (None, "self"):
                raise InputError("Choose either --self_tuning_ruleset or --tuning_ruleset.")
            self._set("tuning_ruleset", "self")
        if self.with_published and self.cost not in ("", "seconds"):
            raise InputError("The published entries have seconds only. Use --cost=seconds.")

    def folder(self, given: str | os.PathLike[str] | None = None) -> Path:
        folders = [path for path in (given, self.submission_directory) if path is not None]
        if len(folders) != 1:
            raise InputError("Write `algoperf score DIR`, or else give --submission_directory.")
        return Path(folders[0])
