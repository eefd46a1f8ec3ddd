"""Every setting of a scoring, once: the flags and `--help` are made from these fields."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from algoperf.errors import InputError, require_choice
from algoperf.flag_fields import setting
from algoperf.rules import DEFAULT_RULES, RULES, TUNING_RULESETS

COSTS = ("seconds", "steps", "examples")
DEFAULT_MARGIN = 0.1
CONDITIONS = (
    *("hardware", "framework", "precision", "micro_batches", "torch_compile", "count_passes"),
    *("code", "data", "definition", "rules", "trials", "harness"),
)

_WHICH, _HOW, _OUTPUT = "Which logs", "How to score", "Output"
_THEIRS = "As in MLCommons' score_submissions.py"
_NAMES = "Names, separated by commas."


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScoreSettings:
    include_submissions: Sequence[str] = setting(_WHICH, list, (), f"Scores only these. {_NAMES}")
    exclude_submissions: Sequence[str] = setting(_WHICH, list, (), f"Leaves these out. {_NAMES}")
    workloads: Sequence[str] = setting(_WHICH, list, (), f"Scores on these only. {_NAMES}")
    with_published: bool = setting(
        _WHICH, bool, False, "Adds the entries of the MLCommons leaderboard. Full scale only."
    )

    rules: str | None = setting(
        _HOW, str, None, f"{', '.join(RULES)}. If not given: the logs' own, or {DEFAULT_RULES}."
    )
    tuning_ruleset: str | None = setting(
        _HOW, str, None, "external or self. If not given: the logs' own, or external."
    )
    baseline: str | None = setting(
        _HOW,
        str,
        None,
        "What the others are compared with. If not given: a comparison's own, else 'baseline', "
        "else 'nadamw', else the first by name.",
    )
    cost: str = setting(
        _HOW,
        str,
        "",
        f"What is counted: {', '.join(COSTS)}. If not given: a comparison's own; steps, for our "
        "logs beside the reference's; or seconds.",
    )
    margin: float | None = setting(
        _HOW, float, None, "As in `algoperf compare`, for a comparison that was tuned adaptively."
    )
    allow_unequal: Sequence[str] = setting(
        _HOW,
        list,
        (),
        f"Compares results although they differ in these: {', '.join(CONDITIONS)}. {_NAMES}",
    )
    strict: bool = setting(
        _HOW,
        bool,
        False,
        "Refuses logs that it would skip, and insists on the rules' numbers of studies, trials "
        "and workloads.",
    )
    as_published: bool = setting(
        _HOW,
        bool,
        False,
        "Takes a study's trial with the earliest eval row at the target, as the leaderboard did, "
        "and not its fastest.",
    )

    output_dir: str = setting(_OUTPUT, str, "scoring_results", "Where the files go.")
    report: bool = setting(_OUTPUT, bool, True, "Writes report.html and the figures.")

    submission_directory: str | None = setting(_THEIRS, str, None, "In place of DIR.")
    self_tuning_ruleset: bool = setting(_THEIRS, bool, False, "Means --tuning_ruleset=self.")
    compute_performance_profiles: bool = setting(
        _THEIRS, bool, False, "Changes nothing, since they are always computed."
    )

    def __post_init__(self) -> None:
        if self.self_tuning_ruleset:
            if self.tuning_ruleset not in (None, "self"):
                raise InputError("Choose either --self_tuning_ruleset or --tuning_ruleset.")
            object.__setattr__(self, "tuning_ruleset", "self")
        for field in ("include_submissions", "exclude_submissions", "workloads", "allow_unequal"):
            given = getattr(self, field) or ()
            lists = [given] if isinstance(given, str) else given
            names = (name.strip() for entry in lists for name in entry.split(","))
            object.__setattr__(self, field, tuple(filter(None, names)))
        for name in self.allow_unequal:
            require_choice("--allow_unequal entry", name, CONDITIONS)
        if self.rules is not None:
            require_choice("--rules", self.rules, RULES)
        if self.tuning_ruleset is not None:
            require_choice("--tuning_ruleset", self.tuning_ruleset, TUNING_RULESETS)
        require_choice("--cost", self.cost or COSTS[0], COSTS)
        if self.margin is not None:
            require_margin(self.margin)
        if self.with_published and self.cost not in ("", "seconds"):
            raise InputError("The published entries have seconds only. Use --cost=seconds.")

    def folder(self, given: str | os.PathLike[str] | None = None) -> Path:
        folders = [each for each in (given, self.submission_directory) if each is not None]
        if len(folders) != 1:
            raise InputError("Write `algoperf score DIR`, or else give --submission_directory.")
        return Path(folders[0])


def require_margin(margin: float) -> None:
    if not 0 <= margin < 1:
        raise InputError(f"--margin is a share from 0 to below 1, such as 0.1, not {margin}.")
