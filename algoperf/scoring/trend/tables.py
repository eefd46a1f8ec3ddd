"""A trend's tables, and the rows behind its figures."""

from collections.abc import Iterator

from algoperf.scoring.tables import INTERVAL, Table
from algoperf.scoring.trend import sentences
from algoperf.scoring.trend.findings import Trend
from algoperf.scoring.tuned import sentences as tuned
from algoperf.scoring.tuned import tidy
from algoperf.scoring.tuned.records import Status, rate_of
from algoperf.scoring.tuned.tidy import Row


def speedups(trend: Trend) -> Table:
    rows = [
        [
            *(course.workload, course.algorithm, sentences.multiple(rung.factor)),
            *(tuned.figure(speedup), tuned.interval(speedup)),
            str(course.direction) if rung is trend.rungs[-1] else "",
        ]
        for course in trend.courses
        for rung, speedup in zip(trend.rungs, course.speedups, strict=True)
    ]
    axis = sentences.axis(trend).capitalize()
    return Table(["Workload", "Algorithm", axis, "Speed-up", INTERVAL, "Trend"], rows, (0, 1, 5))


def rungs(trend: Trend) -> Table:
    rows = [
        [
            *(name, sentences.multiple(rung.factor), rung.sizes[name]),
            f"{rung.findings.pool.workloads[name].target.value:g}",
            f"{rung.epochs[name]:.2g}" if name in rung.epochs else "-",
        ]
        for name in trend.workloads
        for rung in trend.rungs
    ]
    axis = sentences.axis(trend).capitalize()
    return Table(["Workload", axis, "Size", "Target", "Passes over the data"], rows, (0, 1))


def speedup_rows(trend: Trend) -> Iterator[Row]:
    for course in trend.courses:
        for rung, speedup in zip(trend.rungs, course.speedups, strict=True):
            key = {"submission": course.algorithm, "workload": course.workload}
            yield key | {trend.axis: rung.factor, "cost": trend.first.cost} | tidy.figures(speedup)


def rate_rows(trend: Trend) -> Iterator[Row]:
    """Leaves out the rates that were not searched for."""
    for name in (entry.name for entry in trend.first.entries):
        for workload in trend.workloads:
            for rung in trend.rungs:
                found = rung.entry(name).workloads.get(workload)
                if found and found.tuning.status != Status.NO_RATE and found.tuning.rate_interval:
                    low, high = found.tuning.rate_interval
                    yield {
                        "submission": name,
                        "workload": workload,
                        trend.axis: rung.factor,
                        "learning_rate": rate_of(found.tuning.chosen),
                        "low": low,
                        "high": high,
                    }
