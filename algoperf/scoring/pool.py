"""Gathers the trials that are scored together, and refuses those that cannot be."""

import collections
import dataclasses
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from algoperf import files
from algoperf.errors import InputError, require_choice
from algoperf.rules import DEFAULT_RULES, RULES
from algoperf.scoring import published
from algoperf.scoring.layout import LAYOUT, Place, Stray, find_trials
from algoperf.scoring.logs import Notes, Trial, defined_facts, read_trials
from algoperf.scoring.manifest import Manifest
from algoperf.scoring.settings import ScoreSettings
from algoperf.scoring.trials import Target
from algoperf.scoring.tuned import records

Studies: TypeAlias = dict[str, list[Trial]]

_TARGET = (
    "workload.target_metric_name",
    "workload.validation_target_value",
    "workload.higher_is_better",
)
_USUAL_BASELINES = ("baseline", "nadamw")


class Workload(NamedTuple):
    name: str
    target: Target
    budget_unit: str
    """Seconds at full scale, and otherwise examples."""
    budget: float
    eval_period_sec: float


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
    is_tuned: bool = False
    """Whether these are confirmation runs, which are measured between their evals."""

    def column(self, cost: str) -> str:
        return "model_examples" if self.is_tuned and cost == "examples" else cost

    @property
    def counted(self) -> list[str]:
        """The workloads that bear on the score."""
        return [*self.scored, *self.held_out.values()]

    def trials_of(self, submission: str, workload: str | None = None) -> list[Trial]:
        runs = self.studies.get(submission, {})
        chosen = runs.values() if workload is None else [runs.get(workload, {})]
        return [trial for studies in chosen for study in studies.values() for trial in study]


def gather(
    root: Path, settings: ScoreSettings, notes: Notes, comparison: Manifest | None = None
) -> Pool:
    places, strays = find_trials(root, files.expanded(settings.output_dir))
    if comparison:
        places, strays = _of_comparison(root, comparison, places, strays)
    owners = {place.folder: place.submission for place in places}
    places = _split_by_framework(places)
    is_chosen = _chooser(settings, {*owners.values(), *(place.submission for place in places)})
    notes.skipped += [stray.message for stray in strays if is_chosen(stray.submission)]
    for name in settings.workloads if places else ():
        require_choice("--workloads entry", name, {place.workload for place in places})
    chosen = [
        place
        for place in places
        if is_chosen(place.submission, owners[place.folder])
        and place.workload in (settings.workloads or [place.workload])
    ]
    trials = read_trials(chosen, notes)
    if not trials:
        raise InputError(
            listing(f"{root} holds no trial to score. Logs lie in {LAYOUT}.", notes.skipped)
        )

    scale = _agreed(trials, "scale", lambda trial: trial.setup.get("scale", "full"))
    rules = _setting(trials, "rules", settings.rules) or DEFAULT_RULES
    ruleset = _setting(trials, "tuning_ruleset", settings.tuning_ruleset) or "external"
    if comparison and comparison.is_adaptive:
        _require_column(trials, "model_examples", "the comparison needs. Redo it")
    if settings.cost == "examples":
        _require_column(trials, "examples", "--cost=examples needs. Use seconds or steps")
    studies: dict[str, dict[str, Studies]] = {}
    by_workload = collections.defaultdict(list)
    for trial in trials:
        submission, study, workload, *_ = trial.place
        runs = studies.setdefault(submission, {}).setdefault(workload, {})
        runs.setdefault(study, []).append(trial)
        by_workload[workload].append(trial)
    workloads = {
        name: _agreed_workload(name, its_trials, rules, ruleset)
        for name, its_trials in by_workload.items()
    }
    entries = {}
    if settings.with_published:
        _require_publishable(trials, workloads, scale, rules, ruleset)
        entries = published.published_entries(rules, ruleset)
        for name in settings.workloads or next(iter(entries.values())).seconds:
            workloads.setdefault(name, _defined_workload(name, rules, ruleset))
        if taken := sorted(entries.keys() & studies.keys()):
            raise InputError(f"{taken[0]!r} is the name of a published entry. Rename the folder.")
    scored, held_out = _roles(workloads, scale, rules)
    others = sorted(workloads.keys() - {*scored, *held_out.values()})
    baseline = settings.baseline
    if comparison and baseline is None and is_chosen(comparison.algorithms[0]):
        baseline = comparison.algorithms[0]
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
        baseline=_baseline(baseline, sorted(studies), list(entries)),
        is_tuned=bool(comparison and comparison.is_adaptive),
    )


def _of_comparison(
    root: Path, comparison: Manifest, places: list[Place], strays: list[Stray]
) -> tuple[list[Place], list[Stray]]:
    """Without what an earlier, larger comparison left. What was added since counts."""
    left_out = {root / each for each in comparison.left_out}
    places = [place for place in places if place.folder not in left_out]
    if comparison.is_finished:
        strays = [each for each in strays if not (each.folder / "conditions.json").exists()]
    names = {place.submission for place in places} if comparison.is_adaptive else ()
    untuned = sorted(name for name in names if not (root / name / records.NAME).is_file())
    for name in untuned:
        strays.append(Stray(name, f"{root / name} was not tuned as the others were.", root / name))
    return [place for place in places if place.submission not in untuned], strays


def listing(heading: str, lines: Sequence[str], most: int = 20) -> str:
    rest = [f"... and {len(lines) - most} more."] if len(lines) > most else []
    return "\n  ".join([heading, *lines[:most], *rest])


def _split_by_framework(places: list[Place]) -> list[Place]:
    """A workload run in both frameworks makes two entries, not one with twice the trials."""
    runs = {(place.submission, place.workload, place.framework) for place in places}
    counts = collections.Counter(run[:2] for run in runs)
    twofold = {submission for (submission, _), count in counts.items() if count > 1}
    return sorted(
        place._replace(submission=f"{place.submission} ({place.framework})")
        if place.submission in twofold
        else place
        for place in places
    )


def _chooser(settings: ScoreSettings, present: Collection[str]) -> Callable[..., bool]:
    include, exclude = set(settings.include_submissions), set(settings.exclude_submissions)
    for name in sorted(include | exclude) if present else ():
        require_choice("submission", name, present)
    return lambda *names: exclude.isdisjoint(names) and not (include and include.isdisjoint(names))


def _agreed(trials: Iterable[Trial], what: str, read: Callable[[Trial], Any]) -> Any:
    """The one value that all trials have, of those that have any."""
    first: dict[str, tuple[Any, Path]] = {}
    for trial in {id(trial.setup): trial for trial in trials}.values():
        if (value := read(trial)) is not None:
            first.setdefault(json.dumps(value, sort_keys=True), (value, trial.place.folder))
    if len(first) > 1:
        raise InputError(
            listing(
                f"Results that differ in {what} cannot be scored together. Move one kind away, "
                "or use --exclude_submissions.",
                [f"{shown} in {folder}" for shown, (_, folder) in sorted(first.items())],
            )
        )
    return next((value for value, _ in first.values()), None)


def _setting(trials: list[Trial], name: str, given: str | None) -> str | None:
    recorded = _agreed(trials, name, lambda trial: trial.setup.get(name))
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


def _agreed_workload(name: str, trials: list[Trial], rules: str, ruleset: str) -> Workload:
    """As our logs recorded it. For the reference's logs, as the rules define it."""

    def of(trial: Trial) -> Workload:
        if trial.is_ours:
            return _workload(name, trial.setup, rules, ruleset)
        return _defined_workload(name, rules, ruleset)

    _agreed(trials, f"the overrides of {name}", lambda trial: trial.setup.get("overrides", {}))
    _agreed(trials, f"the data of {name}", lambda trial: trial.setup.get("data_fingerprint"))
    _agreed(trials, f"the target of {name}", lambda trial: of(trial).target[:2])
    _agreed(trials, f"the budget of {name}", lambda trial: float(of(trial).budget))
    return of(trials[0])


def _defined_workload(name: str, rules: str, ruleset: str) -> Workload:
    facts = defined_facts(name, "full", rules)
    if facts is None:
        raise InputError(f"{name} is no workload of the benchmark. Leave it out with --workloads.")
    return _workload(name, facts, rules, ruleset)


def _workload(name: str, facts: Mapping[str, Any], rules: str, ruleset: str) -> Workload:
    unit, budget = "seconds", facts["workload.max_allowed_runtime_sec"]
    if facts.get("scale", "full") != "full":
        unit, budget = "examples", facts["workload.step_hint"] * facts["workload.batch_size"]
    return Workload(
        name,
        Target(*(facts[fact] for fact in _TARGET)),
        unit,
        budget * RULES[rules].budget_multiplier(ruleset),
        facts["workload.eval_period_time_sec"],
    )


def _require_publishable(
    trials: list[Trial], workloads: dict[str, Workload], scale: str, rules: str, ruleset: str
) -> None:
    cure = "cannot be placed among the published entries. Drop --with_published."
    if scale != "full":
        raise InputError(f"Results at {scale} scale {cure}")
    for trial in trials:
        if trial.setup.get("official") is False:
            raise InputError(f"{trial.place.folder} is an unofficial run, which {cure}")
    for name, workload in workloads.items():
        if workload != _defined_workload(name, rules, ruleset):
            raise InputError(f"Runs of {name} with another target or budget than the rules' {cure}")


def _roles(present: Collection[str], scale: str, rules: str) -> tuple[list[str], dict[str, str]]:
    """At full scale the rules' workloads, if each was run by somebody. Otherwise all present."""
    pairs = RULES[rules].held_out.items()
    held_out = {base: variant for base, variant in pairs if base in present and variant in present}
    if scale == "full" and all(name in present for name in RULES[rules].workloads):
        return sorted(RULES[rules].workloads), held_out
    return sorted(set(present) - set(held_out.values())), held_out


def _baseline(given: str | None, submissions: list[str], entries: list[str]) -> str:
    names = submissions + entries
    if given is not None:
        require_choice("--baseline", given, names)
        return given
    usual = (name + suffix for suffix in ("", published.SUFFIX) for name in _USUAL_BASELINES)
    return next((name for name in usual if name in names), names[0])
