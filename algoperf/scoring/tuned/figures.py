"""A tuned comparison's figures, each drawn from the rows of its CSV file alone."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from algoperf.scoring.figures import BASELINE, RIVALS, label_plainly, short, write_verdict
from algoperf.scoring.trials import Target
from algoperf.scoring.tuned.findings import Findings
from algoperf.scoring.tuned.paired import Bound
from algoperf.scoring.tuned.tidy import OVERALL, Row

_PAGE_WIDTH, _HEIGHT = 7.0, 3.0
_BOUND_MARKERS = {Bound.UPPER: "<", Bound.LOWER: ">"}
_RING: dict[str, Any] = {"marker": "o", "markersize": 13, "fillstyle": "none", "linestyle": ""}


class Drawer:
    """An algorithm looks the same in every figure."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._looks = {findings.baseline.name: BASELINE}
        for index, entry in enumerate(findings.rivals):
            lap, place = divmod(index, len(RIVALS))
            colour = RIVALS[(place + lap) % len(RIVALS)]["color"]
            self._looks[entry.name] = RIVALS[place] | {"color": colour}

    def speedups(self, rows: Sequence[Row]) -> Figure | None:
        if not rows:
            return None
        known = [row for row in rows if row["speedup"]]
        groups = [OVERALL, *self._findings.pool.workloads]
        rivals = [each.name for each in self._findings.rivals]
        height = 1.1 + len(groups) * (0.12 + 0.16 * len(rivals))
        figure = Figure((_PAGE_WIDTH, height), layout="constrained")
        axes, margin = figure.subplots(), self._findings.margin
        axes.axvspan(1 - margin, 1 + margin, color="0.92", zorder=0)
        axes.axvline(1, color="black", linewidth=0.8)
        left, right = _limits(known, margin)
        for row in rows:
            offset = (rivals.index(row["submission"]) + 0.5) / len(rivals) - 0.5
            y, look = groups.index(row["workload"]) + 0.7 * offset, self._looks[row["submission"]]
            if not row["speedup"]:
                if row["verdict"]:
                    write_verdict(axes, y, f"{short(row['submission'])}: {row['verdict']}")
                continue
            if row["high"]:
                ends = max(row["low"], left), min(row["high"], right)
                axes.plot(ends, [y, y], color=look["color"], linewidth=1.6)
            axes.plot(row["speedup"], y, **look | _as_bound(row))
        axes.set_yticks(range(len(groups)), map(short, groups))
        axes.set(xscale="log", xlim=(left, right), ylim=(len(groups) - 0.5, -0.5))
        axes.set_xlabel(self._speedup_label())
        axes.grid(axis="y", visible=False)
        label_plainly(axes.xaxis)
        self._legend(figure, rivals)
        return figure

    def learning_rates(self, rows: Sequence[Row], target: Target) -> Figure | None:
        if not (rows := [row for row in rows if row["learning_rate"]]):
            return None
        figure = Figure((_PAGE_WIDTH, _HEIGHT), layout="constrained")
        metric, cost = figure.subplots(1, 2, sharex=True)
        metric.axhline(target.value, color="0.35", linewidth=0.9)
        values = [row["value"] for row in rows if row["value"] is not None]
        worst, best = _around(target, values)
        for look, trials in self._by_algorithm(rows):
            trials.sort(key=lambda row: row["learning_rate"])
            # A trial that is out of view, or diverged, is drawn at the edge.
            edge = min if not target.higher_is_better else max
            heights = [worst if x["value"] is None else edge(x["value"], worst) for x in trials]
            _draw_trials(metric, trials, heights, look)
            _draw_trials(cost, trials, [x["examples_to_target"] or math.nan for x in trials], look)
        room = 0.06 * (best - worst)
        metric.set(ylim=sorted((worst - room, best + room)), ylabel=_metric_label(target))
        cost.set(ylabel="Examples to target", xscale="log")
        cost.set_ylim(0, 1.1 * max([1, *(row["examples_to_target"] or 0 for row in rows)]))
        for axes in (metric, cost):
            axes.set_xlabel("Learning rate")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter(ticker.NullFormatter())
        self._legend(figure, [row["submission"] for row in rows], chosen=_RING | {"color": "0.3"})
        return figure

    def curves(self, rows: Sequence[Row], target: Target) -> Figure | None:
        if not (rows := [row for row in rows if math.isfinite(row["value"])]):
            return None
        figure = Figure((_PAGE_WIDTH, _HEIGHT), layout="constrained")
        axes, cost = figure.subplots(), self._findings.cost
        axes.axhline(target.value, color="0.35", linewidth=0.9)
        for look, evals in self._by_algorithm(rows):
            runs = [list(run) for _, run in itertools.groupby(evals, lambda row: row["study"])]
            costs = np.array([row[cost] for row in max(runs, key=len)])
            # A run that has stopped keeps its last value, so the median holds up to the target.
            values = [
                np.interp(costs, [x[cost] for x in run], [x["value"] for x in run]) for run in runs
            ]
            low, median, high = np.quantile(values, [0, 0.5, 1], axis=0)
            axes.fill_between(costs, low, high, color=look["color"], alpha=0.15, linewidth=0)
            hit = target.first_hit(median)
            shown = slice(None if hit is None else hit + 1)
            axes.plot(costs[shown], median[shown], markevery=3, markersize=4, **look)
        worst, best = _around(target, [row["value"] for row in rows])
        axes.set(xlabel=cost.title(), ylabel=_metric_label(target), xlim=(0, None))
        axes.set_ylim(*sorted((worst, best + 0.03 * (best - worst))))
        self._legend(figure, [row["submission"] for row in rows], target={"color": "0.35"})
        return figure

    def speedups_by_target(self, rows: Sequence[Row], target: Target) -> Figure | None:
        if not (rows := [row for row in rows if row["speedup"]]):
            return None
        figure = Figure((_PAGE_WIDTH, 0.85 * _HEIGHT), layout="constrained")
        axes, (bottom, top) = figure.subplots(), _limits(rows, self._findings.margin)
        axes.axhline(1, color="black", linewidth=0.8)
        for look, points in self._by_algorithm(rows):
            targets, speedups = ([row[name] for row in points] for name in ("target", "speedup"))
            if all(row["high"] for row in points):
                ends = np.clip(
                    [[row[end] for row in points] for end in ("low", "high")], bottom, top
                )
                axes.fill_between(targets, *ends, color=look["color"], alpha=0.15, linewidth=0)
            axes.plot(targets, speedups, color=look["color"], linestyle=look["linestyle"])
            for row in points:
                hollow: dict[str, Any] = {"markerfacecolor": "white"} if row["bound"] else {}
                axes.plot(row["target"], row["speedup"], markersize=4, **look | hollow)
        axes.set(yscale="log", ylim=(bottom, top), ylabel="Speed-up")
        axes.set_xlabel(f"Target for validation {target.metric}, from easier to harder")
        axes.xaxis.set_inverted(not target.higher_is_better)
        label_plainly(axes.yaxis)
        self._legend(figure, [row["submission"] for row in rows])
        return figure

    def _speedup_label(self) -> str:
        return f"Speed-up in {self._findings.cost} over {short(self._findings.baseline.name)}"

    def _by_algorithm(self, rows: Sequence[Row]) -> Iterator[tuple[dict[str, Any], list[Row]]]:
        for name, its_rows in itertools.groupby(rows, lambda row: row["submission"]):
            yield self._looks[name], list(its_rows)

    def _legend(self, figure: Figure, names: Sequence[str], **others: dict[str, Any]) -> None:
        looks = [(short(name), self._looks[name]) for name in dict.fromkeys(names)]
        labels, styles = zip(*looks, *others.items(), strict=True)
        handles = [Line2D([], [], **{"markersize": 5} | style) for style in styles]
        columns = 4 if max(map(len, labels)) < 16 else 2
        figure.legend(handles, labels, loc="outside upper center", ncols=columns)


def _draw_trials(axes: Axes, trials: list[Row], heights: list[float], look: dict[str, Any]) -> None:
    points = [(row["learning_rate"], y, row) for row, y in zip(trials, heights, strict=True)]
    line = [(x, y) for x, y, row in points if row["varies_only_the_rate"]]
    axes.plot(*zip(*line, strict=True), markersize=4, linewidth=1.2, **look)
    for x, y, row in points:
        if not row["varies_only_the_rate"]:
            axes.plot(x, y, markersize=4, markerfacecolor="white", **look)
        if row["chosen"]:
            axes.plot(x, y, color=look["color"], **_RING)


def _as_bound(row: Row) -> dict[str, Any]:
    bound = row["bound"]
    return {"marker": _BOUND_MARKERS[bound], "markerfacecolor": "white"} if bound else {}


def _limits(rows: Sequence[Row], margin: float) -> tuple[float, float]:
    """The interval from two seeds can be wide enough to flatten all the rest."""
    points = [1 - margin, 1 + margin, *(row["speedup"] for row in rows)]
    ends = [x for row in rows for x in (row["low"], row["high"]) if x and math.isfinite(x)]
    low, high = min(points + ends), max(points + ends)
    return max(low, min(points) / 3) / 1.15, min(high, max(points) * 3) * 1.15


def _around(target: Target, values: Sequence[float]) -> tuple[float, float]:
    """The worst and the best value in view. Those far from the target would hide the race."""
    gaps = target.sign * (target.value - np.array([target.value, *values]))
    behind = gaps[gaps > 0]
    worst = min(behind.max(), 5 * np.median(behind)) if behind.size else 0.01
    return target.value - target.sign * worst, target.value - target.sign * gaps.min()


def _metric_label(target: Target) -> str:
    return f"Validation {target.metric}"
