"""The verdicts in words: what was found, on what terms, and what would settle it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from algoperf.scoring.audit import count, how_optimizers_ran
from algoperf.scoring.evidence import Verdict
from algoperf.scoring.notes import shareable
from algoperf.scoring.tables import INTERVAL, factor
from algoperf.scoring.tuned import paired
from algoperf.scoring.tuned.findings import Entry, Findings
from algoperf.scoring.tuned.paired import Contrast, Speedup
from algoperf.scoring.tuned.records import Status

_SEED_COUNTS = (8, 12, 16, 24, 32, 48, 64)
_MOST_COPIES = 100
_LONGER = "a longer budget or an easier target, set with --config, would settle it"
_TERMS = {
    Status.FIXED: "at the setting that was fixed for it",
    Status.GIVEN_SPACE: "tuned within the space that was given for it",
    Status.NO_RATE: "run as it is, since it has no rate to tune",
}


def figure(speedup: Speedup | None) -> str:
    if speedup is None:
        return "-"
    return f"{speedup.bound or ''} {factor(speedup.value)}".strip()


def interval(speedup: Speedup | None) -> str:
    if speedup is None or speedup.interval is None:
        return "-"
    low, high = speedup.interval
    if math.isinf(high):
        return f"above {factor(low)}"
    return f"{factor(low)} to {factor(high)}" if low else f"below {factor(high)}"


def verdict(findings: Findings, entry: Entry) -> str:
    name, baseline, speedup = entry.name, findings.baseline.name, entry.speedups[findings.cost]
    claim = {
        Verdict.FASTER: f"{name} is faster than {baseline}",
        Verdict.SLOWER: f"{name} is slower than {baseline}",
        Verdict.EQUIVALENT: f"{name} is equivalent to {baseline}, within ±{findings.margin:.0%}",
    }.get(entry.verdict, f"{name} against {baseline}, {entry.verdict}")
    parts = []
    if speedup:
        span = f" ({INTERVAL} {interval(speedup)})" if speedup.interval else ""
        over = count(len(_measured(entry)), "workload")
        parts.append(f"the speed-up in {findings.cost} is {figure(speedup)}{span} over {over}")
    parts += terms(entry, findings.baseline)
    parts += filter(None, [reason(findings, entry)])
    return f"{claim}: {'; '.join(parts)}."


def terms(*sides: Entry) -> list[str]:
    """Says which of the algorithms were not tuned in the usual way."""
    return [
        f"{side.name} was {words}"
        for side in sides
        for status, words in _TERMS.items()
        if side.with_status(status)
    ]


def reason(findings: Findings, entry: Entry) -> str:
    """Why there is no verdict, and how to get one."""
    sides = entry, findings.baseline
    if findings.cost in entry.withheld:
        return entry.withheld[findings.cost]
    if entry.verdict == Verdict.UNFINISHED:
        names = " and ".join(side.name for side in sides if side.with_status(Status.UNFINISHED))
        return f"a better rate for {names} may lie beyond those tried, so {_more_trials(findings)}"
    if entry.verdict != Verdict.UNKNOWN:
        return ""
    speedup, contrasts = entry.speedups[findings.cost], _measured(entry)
    if not contrasts:
        return f"both miss each target with too many seeds, and {_LONGER}"
    if speedup is None:
        return f"the two miss different targets with too many seeds, and {_LONGER}"
    if speedup.interval is None:
        return "an interval needs two seeds, so raise --studies"
    return _what_would_settle(contrasts, findings.margin)


def notes(findings: Findings) -> Iterator[str]:
    """What a reader of the tables must also know."""
    for note in (*findings.manifest.calibrations.values(), *how_optimizers_ran(findings.pool)):
        yield shareable(note, findings.pool.root)
    for entry in findings.entries:
        if names := entry.with_status(Status.UNFINISHED):
            yield (
                f"The tuning of {entry.name} is unfinished on {', '.join(names)}: "
                f"{_more_trials(findings)}."
            )
        for name, found in entry.workloads.items():
            if found.runs.misses:
                yield _miss(findings, entry, name)
            if len(found.trials) < findings.manifest.studies and not found.is_incomplete:
                yield (
                    f"{entry.name} ran on only {count(len(found.trials), 'seed')} of {name}, "
                    f"having spent {found.budgets:.1f} budgets. "
                    f"--studies={findings.manifest.studies} runs the rest."
                )


def _has_other_data(setup: Mapping[str, Any]) -> bool:
    reasons = setup.get("unofficial_because")
    return isinstance(reasons, list) and "not the published data" in reasons


def captions(findings: Findings) -> list[str]:
    pool, manifest = findings.pool, findings.manifest
    generated = {
        trial.place.workload for trial in pool.trials if trial.setup.get("data") == "generated"
    }
    data = f" The data of {', '.join(sorted(generated))} is generated." if generated else ""
    if other := {trial.place.workload for trial in pool.trials if _has_other_data(trial.setup)}:
        data += f" The data of {', '.join(sorted(other))} is not known to be the published data."
    runs = (found for entry in findings.entries for found in entry.workloads.values())
    seeds = [len(found.trials) for found in runs] or [0]
    fewest = f"{min(seeds)} to " if min(seeds) < max(seeds) else ""
    names = dict.fromkeys(found.name for found in findings.unequal if findings.cost in found.costs)
    unequal = f" It has unequal {', '.join(names)}." if names else ""
    return [
        f"Development result at {pool.scale} scale, not an official one.{data}{unequal}",
        f"Speed-ups are over {pool.baseline}. Tuning took up to {count(manifest.trials, 'trial')}, "
        f"and the result was confirmed on {fewest}{count(max(seeds), 'fresh seed')}.",
    ]


def _measured(entry: Entry) -> list[Contrast]:
    return list(filter(None, entry.contrasts.values()))


def _more_trials(findings: Findings) -> str:
    return f"go on with --trials={max(10, findings.manifest.trials + 4)}"


def _what_would_settle(contrasts: list[Contrast], margin: float) -> str:
    """Says how many more runs would give a verdict, if the speed-up stayed as it is."""

    def settles(contrasts: list[Contrast]) -> bool:
        return paired.verdict(paired.speedup(contrasts), margin) != Verdict.UNKNOWN

    for seeds in _SEED_COUNTS:
        if settles([contrast.with_seeds(seeds) for contrast in contrasts]):
            return f"about --studies={seeds} should settle it"
    if any(contrast.bound for contrast in contrasts):
        return f"a missed target only bounds the speed-up, and {_LONGER}"
    if max(contrast.seeds for contrast in contrasts) < _SEED_COUNTS[0]:
        return f"so few seeds cannot tell what would settle it, so try --studies={_SEED_COUNTS[0]}"
    for copies in range(2, _MOST_COPIES):
        if settles(contrasts * copies):
            workloads = copies * len(contrasts)
            return f"more seeds would not settle it, but about {workloads} workloads should"
    return "the runs scatter too much for more of them to settle it"


def _miss(findings: Findings, entry: Entry, name: str) -> str:
    found, target = entry.workloads[name], findings.pool.workloads[name].target
    missed = [
        trial for trial in found.trials.values() if target.first_hit(trial.curve.values) is None
    ]
    text = (
        f"{entry.name} misses the target of {name} with {len(missed)} of {len(found.trials)} seeds"
    )
    if diverged := sum(trial.outcome == "diverged" for trial in missed):
        text += f", of which {diverged} diverged"
    if (best := target.best(value for trial in missed for value in trial.curve.values)) is not None:
        text += f"; the closest {target.metric} is {best:.4g}, against {target.value:g}"
    if len(rates := found.tuning.rates) > 1:
        text += f". Rates from {min(rates):.2g} to {max(rates):.2g} were tried"
    baseline = findings.baseline.workloads.get(name)
    is_compared = entry is not findings.baseline and findings.cost not in entry.withheld
    if is_compared and baseline and not entry.contrasts[name]:
        text += ". The baseline also misses with too many seeds, so this workload gives no speed-up"
    return f"{text}."
