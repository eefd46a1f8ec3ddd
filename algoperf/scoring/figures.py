"""The report's figures. Each series has its own dashes or marker, so colour is never needed."""

import contextlib
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import matplotlib.style
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from algoperf.runlog.layout import printable
from algoperf.scoring import official, tables
from algoperf.scoring.evidence import Interval, Verdict
from algoperf.scoring.results import Results
from algoperf.scoring.times import LEAST_COST, Winner
from algoperf.scoring.trials import Target

Look: TypeAlias = dict[str, Any]
Estimate: TypeAlias = tuple[float, Interval | None]

# Okabe and Ito's palette for colour-blind readers.
_BLUE, _RED, _GREEN, _PINK, _ORANGE = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"
BASELINE: Look = {"color": "black", "linestyle": "-", "marker": "o"}
RIVALS: list[Look] = [
    {"color": _BLUE, "linestyle": (0, (5, 1.5)), "marker": "s"},
    {"color": _RED, "linestyle": (0, (1, 1)), "marker": "^"},
    {"color": _GREEN, "linestyle": (0, (5, 1.2, 1, 1.2)), "marker": "D"},
    {"color": _PINK, "linestyle": (0, (2.5, 2.5)), "marker": "v"},
]
_VERDICTS: dict[Verdict, Look] = {
    Verdict.FASTER: {"color": _BLUE, "marker": ">"},
    Verdict.SLOWER: {"color": _RED, "marker": "<"},
    Verdict.UNKNOWN: {"color": "0.4", "marker": "o", "markerfacecolor": "white"},
    Verdict.BASELINE: {"color": "black", "marker": "o"},
}
_STYLE = {
    "text.parse_math": False,  # A name may hold dollar signs.
    "font.size": 9,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.h_pad": 0.08,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "0.92",
    "legend.frameon": False,
    "legend.columnspacing": 1,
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


def speedups(results: Results) -> Figure:
    standings = results.submissions
    figure = Figure((_WIDTH, 1.1 + 0.26 * len(standings)))
    shown = [(entry.speedup, entry.speedup_interval) for entry in standings if entry.speedup]
    axes = speedup_axes(figure, [entry.name for entry in standings], shown, margin=0.0)
    axes.set_xlabel(f"Speed-up in {results.cost} over {short(results.pool.baseline)}")
    for row, entry in enumerate(standings):
        if entry.speedup:
            draw_speedup(axes, row, entry.speedup, entry.speedup_interval, _VERDICTS[entry.verdict])
        else:
            write_in_row(axes, row, entry.verdict)
    drawn = {entry.verdict for entry in standings if entry.speedup}
    looks = [(name, look | {"linestyle": ""}) for name, look in _VERDICTS.items() if name in drawn]
    add_legend(figure, looks, ncols=4, handlelength=1)
    return figure


def speedup_axes(figure: Figure, labels: list[str], shown: list[Estimate], margin: float) -> Axes:
    """Each label names a whole value of y, from 0 at the top. A band shows the margin around 1."""
    axes = figure.subplots()
    axes.axvspan(1 - margin, 1 + margin, color="0.92", zorder=0)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(labels)), map(short, labels))
    axes.set(xscale="log", xlim=speedup_limits(shown, margin), ylim=(len(labels) - 0.5, -0.5))
    label_plainly(axes.xaxis)
    return axes


def draw_speedup(axes: Axes, y: float, value: float, interval: Interval | None, look: Look) -> None:
    if interval:
        axes.plot(np.clip(interval, *axes.get_xlim()), [y, y], color=look["color"], linewidth=1.6)
    axes.plot(value, y, **look)


def write_in_row(axes: Axes, y: float, text: str) -> None:
    row = axes.get_yaxis_transform()
    axes.text(0.01, y, text, transform=row, va="center", color="0.3", style="italic")


def speedup_limits(speedups: list[Estimate], margin: float) -> Interval:
    """Cuts off wide intervals, since one from two runs would flatten all the rest."""
    points = [1 - margin, 1 + margin, *(speedup for speedup, _ in speedups)]
    ends = [end for _, interval in speedups for end in interval or () if 0 < end < math.inf]
    low, high = min(points + ends), max(points + ends)
    return max(low, min(points) / 3) / 1.15, min(high, max(points) * 3) * 1.15


def add_legend(owner: Figure | Axes, looks: Iterable[tuple[str, Look]], **options: Any) -> None:
    """Is given its labels, because matplotlib drops those of lines that begin with `_`."""
    labels, styles = zip(*looks, strict=True)
    handles = [Line2D([], [], **{"markersize": 5} | style) for style in styles]
    options.setdefault("loc", "outside upper center")
    owner.legend(handles, labels, **options)


def profiles(results: Results) -> Figure:
    figure, panels = _panels(results, [standing.name for standing in results.submissions])
    for axes, looks in panels:
        for index, (name, look) in enumerate(looks.items()):
            # Staggered markers tell lines apart where they coincide.
            marks: Look = {"markevery": (2 + 4 * index, 20), "markersize": 5}
            axes.step(official.TAUS, results.profile(name), where="post", **marks, **look)
        axes.set(xlim=(1, official.MAX_RATIO), ylim=(-0.04, 1.04), ylabel="Share of workloads")
        axes.set_xlabel(f"{results.cost.title()} to target, as a multiple of the best")
    return figure


def curves(results: Results, workload: str) -> Figure | None:
    cells = {entry.name: results.grid[entry.name][workload] for entry in results.submissions}
    middles = {name: cell.middle[-1] for name, cell in cells.items() if cell.winners}
    lines = {name: _values(winner) for name, winner in middles.items()}
    values = np.concatenate([[], *lines.values()])
    if np.isnan(values).all():
        return None
    target = results.pool.workloads[workload].target
    view = near(target, values[~np.isnan(values)])
    low, high = _with_room(*view)
    unseen = [name for name, line in lines.items() if not any((low <= line) & (line <= high))]
    figure, panels = _panels(results, list(lines), unseen)
    for axes, looks in panels:
        show_target(axes, target, view)
        for name, look in looks.items():
            _draw_spread(axes, cells[name].winners, results.cost, look)
            trial, row, *_ = middles[name]
            hits = [] if row is None else [row]
            axes.plot(trial.curve.costs(results.cost), lines[name], markevery=hits, **look)
        axes.set_xlabel(results.cost.title())
        # Trials may run on long after the target, for the test target's sake.
        slowest = max(middles[name].time for name in looks)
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
    figure, panels = _grid(len(varied), most_columns=4, row_height=2.6)
    colours, markers = (_BLUE, _RED, _GREEN, _PINK, _ORANGE), "os^Dv<>phP*X"
    looks: list[Look] = [
        {"color": colours[index % 5], "marker": markers[index % 12], **_HOLLOW_POINT}
        for index in range(len(outcomes))
    ]
    for axes, name in zip(panels, varied, strict=True):
        place = _place_values(axes, [point[name] for point in settings if name in point])
        axes.axhspan(worst + step / 2, worst + 2.5 * step, color="0.93", zorder=0)
        for index, (points, look) in enumerate(zip(outcomes.values(), looks, strict=True)):
            miss = worst + step * (0.7 + 1.6 * (index + 0.5) / len(outcomes))
            xs = [place[str(point[name])] for point, _ in points if name in point]
            ys = [min(ratio, miss) for point, ratio in points if name in point]
            axes.plot(xs, ys, **look)
        excesses = _round_ticks(5).tick_values(0, worst - 1)
        ticks = [1 + excess for excess in excesses if 0 <= excess <= worst - 1]
        labels = [*map(tables.factor, ticks), "miss"]
        axes.set_yticks([*ticks, worst + 1.5 * step], labels)
        axes.set(xlabel=short(name), ylim=(1 - step / 3, worst + 2.5 * step))
    figure.supylabel(f"{results.cost.title()} over the best trial's", fontsize="medium")
    add_legend(figure, zip(outcomes, looks, strict=True), ncols=5, handlelength=1)
    return figure


def _panels(
    results: Results, names: list[str], unseen: Sequence[str] = ()
) -> tuple[Figure, list[tuple[Axes, dict[str, Look]]]]:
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
    figure, panels = _grid(len(groups), most_columns=2, row_height=3.4)
    for axes, looks in zip(panels, groups, strict=True):
        labels = [
            short(name)
            + " (incomplete)" * (name in incomplete)
            + " (out of view)" * (name in unseen)
            for name in looks
        ]
        above = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0.1}
        columns = 2 if len(groups) > 1 else 3
        add_legend(axes, zip(labels, looks.values(), strict=True), ncols=columns, **above)
    return figure, list(zip(panels, groups, strict=True))


def _grid(count: int, most_columns: int, row_height: float) -> tuple[Figure, list[Axes]]:
    columns = min(count, most_columns)
    rows = math.ceil(count / columns)
    figure = Figure((_WIDTH, row_height * rows))
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def _values(winner: Winner) -> np.ndarray:
    values = winner.trial.curve.values
    return np.where(np.isfinite(values), values, np.nan)


def _draw_spread(axes: Axes, winners: Sequence[Winner], cost: str, look: Look) -> None:
    """Shades from the lowest to the highest of the studies that are still running at each cost."""
    runs = [
        (costs, _values(winner)) for winner in winners if (costs := winner.trial.curve.costs(cost))
    ]
    if len(runs) < 2:
        return
    grid = np.linspace(min(costs[0] for costs, _ in runs), max(costs[-1] for costs, _ in runs), 150)
    spread = [np.interp(grid, costs, values, np.nan, np.nan) for costs, values in runs]
    shade(axes, grid, np.fmin.reduce(spread), np.fmax.reduce(spread), look)


def shade(axes: Axes, places: ArrayLike, low: ArrayLike, high: ArrayLike, look: Look) -> None:
    axes.fill_between(places, low, high, color=look["color"], alpha=0.15, linewidth=0)


def show_target(axes: Axes, target: Target, view: tuple[float, float]) -> None:
    """Makes the vertical axis that of the target's metric. `view` comes from `near`."""
    axes.axhline(target.value, color="0.35", linewidth=0.9)
    label, beside = f"target\n{target.value:g}", axes.get_yaxis_transform()
    axes.text(1.01, target.value, label, transform=beside, va="center", fontsize=8)
    axes.set(ylim=_with_room(*view), ylabel=f"Validation {target.metric}")


def _with_room(worst: float, best: float) -> list[float]:
    return sorted((worst - 0.06 * (best - worst), best + 0.12 * (best - worst)))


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
