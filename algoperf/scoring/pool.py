"""Gathers the trials that are scored together, and refuses those that cannot be."""

import collections
import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypeAlias

from algoperf.errors import InputError
from algoperf.rules import DEFAULT_RULES, RULES
from algoperf.runlog.layout import LAYOUT
from algoperf.scoring import endings, published
from algoperf.scoring.logs import Trial, defined_facts, read_trials
from algoperf.scoring.manifest import Manifest
from algoperf.scoring.notes import listing
from algoperf.scoring.selection import Selection
from algoperf.scoring.settings import ScoreSettings
from algoperf.scoring.setups import agreed
from algoperf.scoring.workloads import Terms, Workload

Studies: TypeAlias = dict[str, list[Trial]]


@dataclasses.dataclass(frozen=True)
class Pool:
    scale: str
    rules: str
    tuning_ruleset: str
    workloads: dict[str, Workload]
    scored: list[str]
    held_out: dict[str, str]
    trials: list[Trial]
    studies: dict[str, dict[str, Studies]]
    """By submission and workload."""
    published: dict[str, published.Entry]
    baseline: str
    root: Path = Path()
    comparison: Manifest | None = None
    skipped: Sequence[str] = ()

    @property
    def is_tuned(self) -> bool:
        """Whether these are confirmation runs, whose times are interpolated between evals."""
        return bool(self.comparison and self.comparison.is_adaptive)

    @property
    def is_as_planned(self) -> bool:
        """Whether one `algoperf compare` ran all of the entries."""
        planned = self.comparison.algorithms if self.comparison else ()
        return all(name in planned for name in (*self.studies, *self.published))

    @property
    def counted(self) -> list[str]:
        """The workloads that bear on the score."""
        return [*self.scored, *self.held_out.values()]

    def column(self, cost: str, for_verdict: bool = False) -> str:
        if cost == "seconds" and for_verdict:
            return "net_seconds"
        return "model_examples" if self.is_tuned and cost == "examples" else cost

    def trials_of(self, submission: str, workload: str | None = None) -> list[Trial]:
        runs = self.studies.get(submission, {})
        chosen = runs.values() if workload is None else [runs.get(workload, {})]
        return [trial for studies in chosen for study in studies.values() for trial in study]

    def is_ours(self, submission: str) -> bool:
        """Whether algoperf ran it, and not the reference."""
        return any(trial.is_ours for trial in self.trials_of(submission))

    def relative(self, trial: Trial) -> str:
        return str(trial.place.folder.relative_to(self.root))


def gather(root: Path, settings: ScoreSettings, comparison: Manifest | None) -> Pool:
    selection = Selection(root, settings, comparison)
    skipped = [stray.message for stray in selection.strays]
    trials = read_trials(selection.places, skipped)
    # A trial that left nothing to read is taken to be like the others.
    legible = [trial for trial in trials if trial.is_ours or trial.curve.seconds]
    if not legible:
        raise InputError(listing(f"{root} holds no trial to score. Logs lie in {LAYOUT}.", skipped))
    scale, rules, ruleset = terms = Terms(
        agreed(legible, "scale", lambda trial: trial.setup.get("scale", "full")),
        _setting(legible, "rules", settings.rules) or DEFAULT_RULES,
        _setting(legible, "tuning_ruleset", settings.tuning_ruleset) or "external",
    )
    if comparison and comparison.is_adaptive:
        for column in ("model_examples", "examples"):
            _require_column(trials, column, "the comparison needs. Run that trial again")
    if settings.cost == "examples":
        _require_column(trials, "examples", "--cost=examples needs. Use seconds or steps")
    workloads = _workloads(trials, legible, terms)
    trials = [
        endings.judged(trial, workloads[trial.place.workload])
        for trial in trials
        if trial.place.workload in workloads
    ]
    studies: dict[str, dict[str, Studies]] = {}
    for trial in trials:
        submission, study, workload, *_ = trial.place
        runs = studies.setdefault(submission, {}).setdefault(workload, {})
        runs.setdefault(study, []).append(trial)
    entries = {}
    if settings.with_published:
        _require_publishable(trials, workloads, terms)
        entries = published.published_entries(rules, ruleset)
        for name in settings.workloads or next(iter(entries.values())).seconds:
            workloads.setdefault(name, terms.defined(name))
        if taken := sorted(entries.keys() & studies.keys()):
            raise InputError(f"{taken[0]!r} is the name of a published entry. Rename the folder.")
    scored, held_out = _roles(workloads, scale, rules)
    others = sorted(workloads.keys() - {*scored, *held_out.values()})
    return Pool(
        scale=scale,
        rules=rules,
        tuning_ruleset=ruleset,
        workloads={name: workloads[name] for name in (*scored, *held_out.values(), *others)},
        scored=scored,
        held_out=held_out,
        trials=trials,
        studies=studies,
        published=entries,
        baseline=selection.baseline([*sorted(studies), *entries]),
        root=root,
        comparison=comparison,
        skipped=skipped,
    )


def _setting(trials: list[Trial], name: str, given: str | None) -> str | None:
    recorded = agreed(trials, name, lambda trial: trial.setup.get(name))
    if recorded and given and recorded != given:
        folder = next(trial.place.folder for trial in trials if name in trial.setup)
        raise InputError(
            f"{folder} was run with --{name}={recorded}, and cannot be scored with "
            f"--{name}={given}. Drop the flag."
        )
    return given or recorded


def _require_column(trials: list[Trial], name: str, why: str) -> None:
    for trial in trials:
        if trial.curve.seconds and not trial.curve.costs(name):
            raise InputError(f"{trial.place.folder} has no complete column of {name}, which {why}.")


def _workloads(trials: list[Trial], legible: list[Trial], terms: Terms) -> dict[str, Workload]:
    """Leaves out the workloads that neither a log nor a definition describes."""
    by_workload = collections.defaultdict(list)
    for trial in legible:
        by_workload[trial.place.workload].append(trial)
    return {
        name: terms.logged(name, by_workload[name])
        for name in dict.fromkeys(trial.place.workload for trial in trials)
        if by_workload[name] or defined_facts(name, terms.scale, terms.rules)
    }


def _require_publishable(trials: list[Trial], workloads: dict[str, Workload], terms: Terms) -> None:
    hint = "cannot be placed among the published entries. Drop --with_published."
    if terms.scale != "full":
        raise InputError(f"Results at {terms.scale} scale {hint}")
    for trial in trials:
        if trial.setup.get("official") is False:
            raise InputError(f"{trial.place.folder} is an unofficial run, which {hint}")
    for name, workload in workloads.items():
        if workload != terms.defined(name):
            raise InputError(f"Runs of {name} with another target or budget than the rules' {hint}")


def _roles(present: Collection[str], scale: str, rules: str) -> tuple[list[str], dict[str, str]]:
    """Returns the workloads that are scored, and the held-out variant of each that has one."""
    pairs = RULES[rules].held_out.items()
    held_out = {base: variant for base, variant in pairs if base in present and variant in present}
    if scale == "full" and all(name in present for name in RULES[rules].workloads):
        return sorted(RULES[rules].workloads), held_out
    return sorted(set(present) - set(held_out.values())), held_out
