"""A tuned comparison's figures, each drawn from the rows of its CSV file alone."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from algoperf.scoring import figures
from algoperf.scoring.evidence import Interval
from algoperf.scoring.figures import BASELINE, RIVALS, Look, near, short
from algoperf.scoring.tuned import tidy
from algoperf.scoring.tuned.findings import Findings
from algoperf.scoring.tuned.paired import Bound
from algoperf.scoring.tuned.tidy import OVERALL, Row

_PAGE_WIDTH, _HEIGHT = 7.0, 3.0
_HOLLOW: Look = {"markerfacecolor": "white"}
_BOUNDS = {Bound.UPPER: _HOLLOW | {"marker": "<"}, Bound.LOWER: _HOLLOW | {"marker": ">"}}
_RING: Look = {"marker": "o", "markersize": 13, "fillstyle": "none", "linestyle": ""}


def looks_of(findings: Findings) -> dict[str, Look]:
    looks = {findings.baseline.name: BASELINE}
    for index, entry in enumerate(findings.rivals):
        lap, place = divmod(index, len(RIVALS))
        looks[entry.name] = RIVALS[place] | {"color": RIVALS[(place + lap) % len(RIVALS)]["color"]}
    return looks


class Drawer:
    """Draws each algorithm in the same style in every figure."""

    def __init__(self, findings: Findings) -> None:
        self._findings, self._data = findings, tidy.tables(findings)
        self._looks = looks_of(findings)

    def speedups(self) -> Figure | None:
        if not (rows := self._data["speedups"]):
            return None
        groups = [OVERALL, *self._findings.pool.workloads]
        rivals = [entry.name for entry in self._findings.rivals]
        height = 1.1 + len(groups) * (0.12 + 0.16 * len(rivals))
        figure = Figure((_PAGE_WIDTH, height))
        shown = [(row["speedup"], _interval(row)) for row in rows if row["speedup"]]
        axes = figures.speedup_axes(figure, groups, shown, self._findings.margin)
        axes.grid(axis="y", visible=False)
        baseline = short(self._findings.baseline.name)
        axes.set_xlabel(f"Speed-up in {self._findings.cost} over {baseline}")
        for row in rows:
            name = row["submission"]
            offset = (rivals.index(name) + 0.5) / len(rivals) - 0.5
            y = groups.index(row["workload"]) + 0.7 * offset
            if row["speedup"]:
                look = self._looks[name] | _BOUNDS.get(row["bound"], {})
                figures.draw_speedup(axes, y, row["speedup"], _interval(row), look)
            elif row["verdict"]:
                figures.write_in_row(axes, y, f"{short(name)}: {row['verdict']}")
        self._legend(figure, rows)
        return figure

    def learning_rates(self, workload: str) -> Figure | None:
        if not (rows := [row for row in self._rows("tuning", workload) if row["learning_rate"]]):
            return None
        target = self._findings.pool.workloads[workload].target
        figure = Figure((_PAGE_WIDTH, _HEIGHT))
        metric, cost = figure.subplots(1, 2, sharex=True)
        values = [row["value"] for row in rows if row["value"] is not None]
        worst, best = near(target, values)
        figures.show_target(metric, target, (worst, best))
        for look, trials in self._by_algorithm(rows):
            trials.sort(key=lambda row: row["learning_rate"])
            # A trial that is out of view, or diverged, is drawn at the edge.
            edge = min if not target.higher_is_better else max
            heights = [
                worst if row["value"] is None else edge(row["value"], worst) for row in trials
            ]
            _draw_trials(metric, trials, heights, look)
            examples = [row["examples_to_target"] or math.nan for row in trials]
            _draw_trials(cost, trials, examples, look)
        cost.set(ylabel="Examples to target", xscale="log")
        cost.set_ylim(0, 1.1 * max([1, *(row["examples_to_target"] or 0 for row in rows)]))
        for axes in (metric, cost):
            axes.set_xlabel("Learning rate")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter(ticker.NullFormatter())
        self._legend(figure, rows, chosen=_RING | {"color": "0.3"})
        return figure

    def curves(self, workload: str) -> Figure | None:
        rows = [row for row in self._rows("curves", workload) if math.isfinite(row["value"])]
        if not rows:
            return None
        target = self._findings.pool.workloads[workload].target
        figure = Figure((_PAGE_WIDTH, _HEIGHT))
        axes, cost = figure.subplots(), self._findings.cost
        figures.show_target(axes, target, near(target, [row["value"] for row in rows]))
        for look, evals in self._by_algorithm(rows):
            runs = [list(run) for _, run in itertools.groupby(evals, lambda row: row["study"])]
            costs = np.array([row[cost] for row in max(runs, key=len)])
            # A run that has stopped keeps its last value, so the median holds up to the target.
            values = [
                np.interp(costs, [row[cost] for row in run], [row["value"] for row in run])
                for run in runs
            ]
            low, median, high = np.quantile(values, [0, 0.5, 1], axis=0)
            figures.shade(axes, costs, low, high, look)
            hit = target.first_hit(median)
            shown = slice(None if hit is None else hit + 1)
            axes.plot(costs[shown], median[shown], markevery=3, markersize=4, **look)
        axes.set(xlabel=cost.title(), xlim=(0, None))
        self._legend(figure, rows)
        return figure

    def speedups_by_target(self, workload: str) -> Figure | None:
        rows = [row for row in self._rows("speedups_by_target", workload) if row["speedup"]]
        if not rows:
            return None
        target = self._findings.pool.workloads[workload].target
        figure = Figure((_PAGE_WIDTH, 0.85 * _HEIGHT))
        axes, shown = figure.subplots(), [(row["speedup"], _interval(row)) for row in rows]
        limits = figures.speedup_limits(shown, self._findings.margin)
        axes.axhline(1, color="black", linewidth=0.8)
        for look, points in self._by_algorithm(rows):
            targets, speedups = ([row[name] for row in points] for name in ("target", "speedup"))
            if all(row["high"] for row in points):
                lows, highs = np.clip([(row["low"], row["high"]) for row in points], *limits).T
                figures.shade(axes, targets, lows, highs, look)
            axes.plot(targets, speedups, color=look["color"], linestyle=look["linestyle"])
            for row in points:
                hollow = _HOLLOW if row["bound"] else {}
                axes.plot(row["target"], row["speedup"], markersize=4, **look | hollow)
        axes.set(yscale="log", ylim=limits, ylabel="Speed-up")
        axes.set_xlabel(f"Target for validation {target.metric}, from easier to harder")
        axes.xaxis.set_inverted(not target.higher_is_better)
        figures.label_plainly(axes.yaxis)
        self._legend(figure, rows)
        return figure

    def _rows(self, figure: str, workload: str) -> list[Row]:
        return [row for row in self._data[figure] if row["workload"] == workload]

    def _by_algorithm(self, rows: Sequence[Row]) -> Iterator[tuple[Look, list[Row]]]:
        for name, its_rows in itertools.groupby(rows, lambda row: row["submission"]):
            yield self._looks[name], list(its_rows)

    def _legend(self, figure: Figure, rows: Sequence[Row], **others: Look) -> None:
        names = dict.fromkeys(row["submission"] for row in rows)
        looks = [*((short(name), self._looks[name]) for name in names), *others.items()]
        are_short = all(len(label) < 16 for label, _ in looks)
        figures.add_legend(figure, looks, ncols=4 if are_short else 2)


def _draw_trials(axes: Axes, trials: list[Row], heights: list[float], look: Look) -> None:
    points = [(row["learning_rate"], y, row) for row, y in zip(trials, heights, strict=True)]
    line = [(rate, y) for rate, y, row in points if row["varies_only_the_rate"]]
    axes.plot(*zip(*line, strict=True), markersize=4, linewidth=1.2, **look)
    for rate, y, row in points:
        if not row["varies_only_the_rate"]:
            axes.plot(rate, y, markersize=4, **look | _HOLLOW)
        if row["chosen"]:
            axes.plot(rate, y, color=look["color"], **_RING)


def _interval(row: Row) -> Interval | None:
    return (row["low"], row["high"]) if row["high"] else None
