"""The report's figures. Each series has its own dashes or marker, so colour is never needed."""

import contextlib
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from algoperf.runlog.layout import printable
from algoperf.scoring import official, tables
from algoperf.scoring.evidence import Interval, Verdict
from algoperf.scoring.results import Results
from algoperf.scoring.times import LEAST_COST, Winner
from algoperf.scoring.trials import Target

# Okabe and Ito's palette for colour-blind readers.
_BLUE, _RED, _GREEN, _PINK, _ORANGE = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"
BASELINE: dict[str, Any] = {"color": "black", "linestyle": "-", "marker": "o"}
RIVALS: list[dict[str, Any]] = [
    {"color": _BLUE, "linestyle": (0, (5, 1.5)), "marker": "s"},
    {"color": _RED, "linestyle": (0, (1, 1)), "marker": "^"},
    {"color": _GREEN, "linestyle": (0, (5, 1.2, 1, 1.2)), "marker": "D"},
    {"color": _PINK, "linestyle": (0, (2.5, 2.5)), "marker": "v"},
]
_VERDICTS: dict[Verdict, dict[str, Any]] = {
    Verdict.FASTER: {"color": _BLUE, "marker": ">"},
    Verdict.SLOWER: {"color": _RED, "marker": "<"},
    Verdict.UNKNOWN: {"color": "0.4", "marker": "o", "markerfacecolor": "white"},
    Verdict.BASELINE: {"color": "black", "marker": "o"},
}
_STYLE = {
    "text.parse_math": False,  # A name may hold dollar signs.
    "font.size": 9,
    "figure.constrained_layout.h_pad": 0.08,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "0.92",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.handlelength": 3.2,
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
    "svg.fonttype": "none",
    "svg.hashsalt": "algoperf",
}
_HOLLOW_POINT = {"linestyle": "", "fillstyle": "none", "markersize": 5}
_WIDTH = 10.0
_LONGEST_LABEL = 34
MOST_HYPERPARAMETERS = 12


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Figures must be drawn and saved within this."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser draws the text, with fonts for more scripts than matplotlib's has.
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does")
        yield


class Mark(NamedTuple):
    """A speed-up in a figure. If there is none, the text is written in its place."""

    y: float
    speedup: float | None
    interval: Interval | None
    look: dict[str, Any]
    text: str | None


def speedups(results: Results) -> Figure:
    standings = results.submissions
    figure = Figure((_WIDTH, 1.1 + 0.26 * len(standings)), layout="constrained")
    marks = [
        Mark(
            row,
            entry.speedup,
            entry.speedup_interval,
            _VERDICTS.get(entry.verdict, {}),
            entry.verdict,
        )
        for row, entry in enumerate(standings)
    ]
    draw_speedups(figure, marks, [standing.name for standing in standings], margin=0.0)
    figure.axes[0].set_xlabel(f"Speed-up in {results.cost} over {short(results.pool.baseline)}")
    drawn = {entry.verdict for entry in standings if entry.speedup}
    looks = [(name, look | {"linestyle": ""}) for name, look in _VERDICTS.items() if name in drawn]
    add_legend(figure, looks, ncols=4, handlelength=1)
    return figure


def draw_speedups(figure: Figure, marks: list[Mark], labels: list[str], margin: float) -> None:
    """Each label names a whole value of y, from 0 at the top. A band shows the margin around 1."""
    axes = figure.subplots()
    axes.axvspan(1 - margin, 1 + margin, color="0.92", zorder=0)
    axes.axvline(1, color="black", linewidth=0.8)
    limits = speedup_limits([(x.speedup, x.interval) for x in marks if x.speedup], margin)
    for y, speedup, interval, look, text in marks:
        if interval:
            axes.plot(np.clip(interval, *limits), [y, y], color=look["color"], linewidth=1.6)
        if speedup:
            axes.plot(speedup, y, **look)
        elif text:
            place: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "va": "center"}
            axes.text(0.01, y, text, color="0.3", style="italic", **place)
    axes.set_yticks(range(len(labels)), map(short, labels))
    axes.set(xscale="log", xlim=limits, ylim=(len(labels) - 0.5, -0.5))
    label_plainly(axes.xaxis)


def speedup_limits(speedups: list[tuple[float, Interval | None]], margin: float) -> Interval:
    """Cuts off wide intervals, since one from two runs would flatten all the rest."""
    points = [1 - margin, 1 + margin, *(speedup for speedup, _ in speedups)]
    ends = [end for _, interval in speedups for end in interval or () if 0 < end < math.inf]
    low, high = min(points + ends), max(points + ends)
    return max(low, min(points) / 3) / 1.15, min(high, max(points) * 3) * 1.15


def add_legend(figure: Figure, looks: Iterable[tuple[str, dict[str, Any]]], **options: Any) -> None:
    labels, styles = zip(*looks, strict=True)
    handles = [Line2D([], [], **{"markersize": 5} | style) for style in styles]
    figure.legend(handles, labels, loc="outside upper center", **options)


def profiles(results: Results) -> Figure:
    figure, panels = _panels(results, [standing.name for standing in results.submissions])
    for axes, looks in panels:
        for index, (name, look) in enumerate(looks.items()):
            # Staggered markers tell lines apart where they coincide.
            marks: dict[str, Any] = {"markevery": (2 + 4 * index, 20), "markersize": 5}
            axes.step(official.TAUS, results.profiles[name], where="post", **marks, **look)
        axes.set(xlim=(1, official.MAX_RATIO), ylim=(-0.04, 1.04), ylabel="Share of workloads")
        axes.set_xlabel(f"{results.cost.title()} to target, as a multiple of the best")
    return figure


def curves(results: Results, workload: str) -> Figure | None:
    cells = {entry.name: results.grid[entry.name][workload] for entry in results.submissions}
    lines = {
        name: _run(cell.middle[-1], results.cost) for name, cell in cells.items() if cell.winners
    }
    values = np.concatenate([[], *(line.values for line in lines.values())])
    if np.isnan(values).all():
        return None
    target = results.pool.workloads[workload].target
    worst, best = near(target, values[~np.isnan(values)])
    low, high = sorted((worst - 0.06 * (best - worst), best + 0.12 * (best - worst)))
    unseen = [
        name
        for name, line in lines.items()
        if not any((low <= line.values) & (line.values <= high))
    ]
    figure, panels = _panels(results, list(lines), unseen)
    for axes, looks in panels:
        axes.axhline(target.value, color="0.35", linewidth=0.9)
        beside: dict[str, Any] = {
            "transform": axes.get_yaxis_transform(),
            "va": "center",
            "fontsize": 8,
        }
        axes.text(1.01, target.value, f"target\n{target.value:g}", **beside)
        for name, look in looks.items():
            runs = [_run(winner, results.cost) for winner in cells[name].winners]
            _draw_spread(axes, [run for run in runs if run.costs.size], look["color"])
            axes.plot(lines[name].costs, lines[name].values, markevery=lines[name].hits, **look)
        axes.set(xlabel=results.cost.title(), ylabel=f"Validation {target.metric}")
        axes.set_ylim(low, high)
        # Trials may run on long after the target, for the test target's sake.
        slowest = max(cells[name].middle[-1].time for name in looks)
        axes.set_xlim(0, min(axes.get_xlim()[1], 1.5 * slowest))
    return figure


def hyperparameters(results: Results) -> Iterator[tuple[str, Figure]]:
    for standing in results.submissions:
        if figure := _hyperparameters_of(results, standing.name):
            yield standing.name, figure


def _hyperparameters_of(results: Results, submission: str) -> Figure | None:
    """A panel for each hyperparameter that varies, and in each a point for each trial."""
    outcomes = {
        workload: points
        for workload in results.pool.scored
        if (points := _trial_ratios(results, submission, workload))
    }
    settings = [point for points in outcomes.values() for point, _ in points]
    names = dict.fromkeys(name for point in settings for name in point)
    varied = [name for name in names if len({str(point.get(name)) for point in settings}) > 1]
    if not (varied := varied[:MOST_HYPERPARAMETERS]):
        return None
    ratios = [ratio for points in outcomes.values() for _, ratio in points]
    worst = max([1.2, *filter(math.isfinite, ratios)])
    step = (worst - 1) / 5
    columns = min(len(varied), 4)
    rows = math.ceil(len(varied) / columns)
    figure = Figure((_WIDTH, 0.6 + 2.2 * rows), layout="constrained")
    colours, markers = (_BLUE, _RED, _GREEN, _PINK, _ORANGE), "os^Dv<>phP*X"
    looks: list[dict[str, Any]] = [
        {"color": colours[index % 5], "marker": markers[index % 12], **_HOLLOW_POINT}
        for index in range(len(outcomes))
    ]
    for number, name in enumerate(varied):
        axes = figure.add_subplot(rows, columns, number + 1)
        place = _place_values(axes, [point[name] for point in settings if name in point])
        axes.axhspan(worst + step / 2, worst + 2.5 * step, color="0.93", zorder=0)
        for index, (points, look) in enumerate(zip(outcomes.values(), looks, strict=True)):
            miss = worst + step * (0.7 + 1.6 * (index + 0.5) / len(outcomes))
            xs = [place[str(point[name])] for point, _ in points if name in point]
            ys = [min(ratio, miss) for point, ratio in points if name in point]
            axes.plot(xs, ys, **look)
        ticks = [1 + x for x in _round_ticks(5).tick_values(0, worst - 1) if 0 <= x <= worst - 1]
        labels = [*map(tables.factor, ticks), "miss"]
        axes.set_yticks([*ticks, worst + 1.5 * step], labels)
        axes.set(xlabel=short(name), ylim=(1 - step / 3, worst + 2.5 * step))
        axes.tick_params(labelleft=not number % columns)
        if not number % columns:
            axes.set_ylabel(f"{results.cost.title()} over the best trial's")
    add_legend(figure, zip(outcomes, looks, strict=True), ncols=5, handlelength=1)
    return figure


def _panels(
    results: Results, names: list[str], unseen: Sequence[str] = ()
) -> tuple[Figure, list[tuple[Axes, dict[str, dict[str, Any]]]]]:
    """Each panel has the baseline and up to four others, since more lines cannot be told apart."""
    baseline = results.pool.baseline
    rivals = [entry.name for entry in results.submissions if entry.name != baseline]
    groups = [
        {baseline: BASELINE, **dict(zip(rivals[start:], RIVALS, strict=False))}
        for start in range(0, len(rivals), len(RIVALS))
    ]
    # Grouped before any is left out, so that a submission looks the same in every figure.
    groups = [{name: look for name, look in group.items() if name in names} for group in groups]
    groups = [group for group in groups if group.keys() - {baseline}] or [{baseline: BASELINE}]
    incomplete = {
        entry.name
        for entry in results.submissions
        if any(entry.workloads[name].incomplete for name in results.pool.counted)
    }
    columns = min(len(groups), 2)
    rows = math.ceil(len(groups) / columns)
    figure = Figure((_WIDTH, 3.4 * rows), layout="constrained")
    panels = []
    for number, looks in enumerate(groups, 1):
        axes = figure.add_subplot(rows, columns, number)
        axes.legend(
            [Line2D([], [], markersize=5, **look) for look in looks.values()],
            [
                short(name)
                + " (incomplete)" * (name in incomplete)
                + " (out of view)" * (name in unseen)
                for name in looks
            ],
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=2 if columns > 1 else 3,
            borderaxespad=0.1,
            columnspacing=1,
        )
        panels.append((axes, looks))
    return figure, panels


class _Run(NamedTuple):
    costs: np.ndarray
    values: np.ndarray
    hits: list[int]


def _run(winner: Winner, cost: str) -> _Run:
    curve = winner.trial.curve
    values = np.where(np.isfinite(curve.values), curve.values, np.nan)
    return _Run(np.array(curve.costs(cost)), values, [] if winner.row is None else [winner.row])


def _draw_spread(axes: Axes, runs: list[_Run], colour: str) -> None:
    """Shades from the lowest to the highest of the studies that are still running at each cost."""
    if len(runs) < 2:
        return
    costs = np.linspace(min(r.costs[0] for r in runs), max(r.costs[-1] for r in runs), 150)
    values = [np.interp(costs, run.costs, run.values, np.nan, np.nan) for run in runs]
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    axes.fill_between(costs, low, high, color=colour, alpha=0.15, linewidth=0)


def near(target: Target, values: Iterable[float]) -> tuple[float, float]:
    """The worst and the best value to show. Values far from the target would hide the rest."""
    gaps = target.sign * (target.value - np.array([target.value, *values]))
    behind = gaps[gaps > 0]
    worst = min(behind.max(), 5 * np.median(behind)) if behind.size else 0.01
    return target.value - target.sign * worst, target.value - target.sign * gaps.min()


def _trial_ratios(results: Results, submission: str, workload: str) -> list[tuple[Any, float]]:
    """Each trial's hyperparameters, and its time over that of the submission's best trial."""
    target = results.pool.workloads[workload].target
    points = []
    for trial in results.pool.trials_of(submission, workload):
        row = target.first_hit(trial.curve.values)
        if trial.fault and row is None:
            continue  # It is not known to miss.
        time = math.inf if row is None else trial.curve.costs(results.cost)[row]
        points.append((trial.hyperparameters, max(time, LEAST_COST)))
    best = min((time for _, time in points if time < math.inf), default=1.0)
    return [(point, time / best) for point, time in points]


def _place_values(axes: Axes, values: Sequence[Any]) -> dict[str, float]:
    """Sets up the x axis, and returns where each value, as text, lies on it."""
    if all(type(value) in (int, float) and abs(value) < 1e100 for value in values):
        low, high = min(values), max(values)
        axes.xaxis.set_major_locator(_round_ticks(4))
        if 0 < 10 * low <= high:
            axes.set_xscale("log")
            steps = (1, 3) if high < 100 * low else (1,)
            axes.xaxis.set_major_locator(ticker.LogLocator(subs=steps, numticks=5))
            axes.xaxis.set_minor_locator(ticker.NullLocator())
        axes.xaxis.set_major_formatter("{x:g}")
        return {str(value): value for value in values}
    kinds = sorted(set(map(str, values)))
    labels = [short(kind, 14) for kind in kinds]
    axes.set_xticks(range(len(kinds)), labels, rotation=30, ha="right")
    axes.set_xlim(-0.5, len(kinds) - 0.5)
    return {kind: index for index, kind in enumerate(kinds)}


def label_plainly(axis: Any) -> None:
    """Round factors on a logarithmic axis, which seldom spans a power of ten."""
    low, high = axis.get_view_interval()
    steps = (1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 5, 7)
    logarithmic = ticker.LogLocator(subs=steps if high < 1000 * low else (1,))
    axis.set_major_locator(logarithmic if high > 3 * low else _round_ticks(8))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter("{x:g}\N{MULTIPLICATION SIGN}")


def _round_ticks(most: int) -> ticker.MaxNLocator:
    return ticker.MaxNLocator(most, steps=[1, 2, 5, 10])


def short(text: str, most: int = _LONGEST_LABEL) -> str:
    """Shortens a label in its middle, because names of one family differ at their ends."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"
