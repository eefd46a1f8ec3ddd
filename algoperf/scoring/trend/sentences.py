"""A trend in words."""

from collections.abc import Iterator

from algoperf.scoring.audit import count
from algoperf.scoring.tables import INTERVAL
from algoperf.scoring.trend.findings import MOST_EPOCHS, Course, Direction, Trend
from algoperf.scoring.tuned import sentences as tuned
from algoperf.scoring.tuned.tidy import OVERALL

_ALONG = {
    "length": "as the run gets longer",
    "width": "as the model gets wider",
    "batch_size": "as the batch gets larger",
}


def multiple(factor: float) -> str:
    return f"{factor:g}\N{MULTIPLICATION SIGN}"


def axis(trend: Trend) -> str:
    return trend.axis.replace("_", " ")


def verdicts(trend: Trend) -> Iterator[str]:
    """A sentence for each algorithm, on all the workloads together."""
    return (verdict(trend, each) for each in trend.courses if each.workload == trend.groups[0])


def verdict(trend: Trend, course: Course) -> str:
    name, baseline, along = course.algorithm, trend.first.baseline.name, _ALONG[trend.axis]
    gain = f"{name}'s gain over {baseline}"
    claim = {
        Direction.LOSES_GROUND: f"{name} loses ground to {baseline} {along}",
        Direction.GAINS_GROUND: f"{name} gains ground on {baseline} {along}",
        Direction.NO_GAIN: f"{name} shows no gain over {baseline} at any {axis(trend)} tried",
        Direction.UNKNOWN: f"there is not enough evidence to say how {gain} changes {along}",
    }.get(course.direction, f"{gain} {course.direction} {along}")
    measured = count(len(trend.workloads) - len(course.left_out), "workload")
    where = f"Over {measured}" if course.workload == OVERALL else f"On {course.workload}"
    figures = ", ".join(tuned.figure(each) if each else "unknown" for each in course.speedups)
    factors = ", ".join(f"{rung.factor:g}" for rung in trend.rungs)
    text = (
        f"{where}, {claim}. The speed-up in {trend.first.cost} is {figures} at {factors} times "
        f"the {axis(trend)}."
    )
    if course.change and course.change.interval:
        text += (
            f" The last is {tuned.figure(course.change)} the first "
            f"({INTERVAL} {tuned.interval(course.change)})."
        )
    if terms := tuned.terms(trend.rungs[0].entry(name), trend.first.baseline):
        text += f" On each rung, {' and '.join(terms)}."
    if course.left_out:
        text += f" The mean leaves out {', '.join(course.left_out)}, where a rung has no speed-up."
    return f"{text} There is no verdict yet, since {course.obstacle}." if course.obstacle else text


def notes(trend: Trend) -> Iterator[str]:
    for workload in trend.workloads:
        if rungs := [rung for rung in trend.rungs if rung.epochs.get(workload, 0) > MOST_EPOCHS]:
            yield (
                f"At {rungs[0].factor:g} times the {axis(trend)}, {workload} repeats its data "
                f"{rungs[0].epochs[workload]:.1f} times. From that rung on, it measures "
                "overfitting as well as the speed of training."
            )
    for rung in trend.rungs:
        where = f"At {rung.factor:g} times the {axis(trend)}"
        for workload, problem in rung.target_problems.items():
            yield f"{where}, the target of {workload} is doubtful. {problem}"
        targets = rung.findings.manifest.calibrations
        for note in tuned.notes(rung.findings):
            if not any(note.startswith(f"{workload} has no target") for workload in targets):
                yield f"{where}: {note}"


def captions(trend: Trend) -> list[str]:
    return [
        tuned.captions(trend.first)[0],
        f"Each rung has its own target, from runs of {trend.first.baseline.name} on that rung.",
        "A trend says nothing about sizes beyond its last rung.",
    ]
