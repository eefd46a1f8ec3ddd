"""A trend's figure: the speed-up and the best learning rate along the axis."""

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from algoperf.scoring import figures
from algoperf.scoring.figures import Look
from algoperf.scoring.trend import sentences, tables
from algoperf.scoring.trend.findings import Trend
from algoperf.scoring.tuned.figures import looks_of
from algoperf.scoring.tuned.tidy import Row

_SIZE = 7.0, 3.0
# The algorithms stand side by side on a rung, so that their bars do not hide each other.
_SHIFT = 1.025


def along_the_axis(trend: Trend, workload: str) -> Figure | None:
    speedups = [r for r in tables.speedup_rows(trend) if r["workload"] == workload and r["speedup"]]
    rates = [r for r in tables.rate_rows(trend) if r["workload"] == workload and r["learning_rate"]]
    if not (speedups or rates):
        return None
    figure = Figure(_SIZE)
    panels = list(figure.subplots(1, bool(speedups) + bool(rates), squeeze=False).flat)
    if speedups:
        shown = [(row["speedup"], row["high"] and (row["low"], row["high"])) for row in speedups]
        axes, baseline = panels[0], figures.short(trend.first.baseline.name)
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set(yscale="log", ylim=figures.speedup_limits(shown, trend.first.margin))
        axes.set_ylabel(f"Speed-up in {trend.first.cost} over {baseline}")
        figures.label_plainly(axes.yaxis)
        _draw(trend, axes, speedups, "speedup")
    if rates:
        axes = panels[-1]
        ends = [row[end] for row in rates for end in ("learning_rate", "low", "high") if row[end]]
        axes.set(yscale="log", ylim=(min(ends) / 1.2, max(ends) * 1.2), ylabel="Best learning rate")
        axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(ticker.NullFormatter())
        _draw(trend, axes, rates, "learning_rate")
    looks, drawn = looks_of(trend.first), {row["submission"] for row in speedups + rates}
    named = [(figures.short(name), look) for name, look in looks.items() if name in drawn]
    figures.add_legend(figure, named, ncols=4)
    return figure


def _draw(trend: Trend, axes: Axes, rows: list[Row], column: str) -> None:
    factors, looks = [rung.factor for rung in trend.rungs], looks_of(trend.first)
    axes.set(xscale="log", xlabel=f"{sentences.axis(trend).capitalize()}, as a multiple")
    axes.set_xticks(factors, map(sentences.multiple, factors))
    axes.set_xticks([], minor=True)
    names = list(dict.fromkeys(row["submission"] for row in rows))
    for index, name in enumerate(names):
        look, own = looks[name], [row for row in rows if row["submission"] == name]
        places = [row[trend.axis] * _SHIFT ** (index - (len(names) - 1) / 2) for row in own]
        line: Look = look | {"marker": ""}
        axes.plot(places, [row[column] for row in own], **line)
        for place, row in zip(places, own, strict=True):
            if row["high"]:
                ends = np.clip([row["low"], row["high"]], *axes.get_ylim())
                axes.plot([place, place], ends, color=look["color"], linewidth=1.2)
            hollow: Look = {"markerfacecolor": "white"} if row.get("bound") else {}
            axes.plot(place, row[column], markersize=5, **look | hollow)
