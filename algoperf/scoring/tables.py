"""The results as words and tables of plain text, for the terminal, HTML, Markdown and LaTeX."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from algoperf.scoring.audit import count
from algoperf.scoring.evidence import CONFIDENCE, Interval, Verdict
from algoperf.scoring.results import Results, Standing, WorkloadResult

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
}
_TIMES = "\N{MULTIPLICATION SIGN}"


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    left: tuple[int, ...] = (0,)
    """The columns that hold words. The others hold numbers."""


def label(results: Results) -> str:
    pool = results.pool
    parts = [f"Rules {pool.rules}", f"{pool.tuning_ruleset} tuning"]
    if results.as_published:
        parts.append("trials chosen as published")
    if results.development:
        return f"Development result ({'; '.join(results.development)}). {', '.join(parts)}."
    return f"{', '.join(parts)}, full scale, {count(len(pool.scored), 'workload')}."


def marks(results: Results) -> str:
    held_out = " † counts as a miss by the held-out rules." if results.pool.held_out else ""
    return f"* is the fastest, and ≈ is closer to it than the evals can tell.{held_out}"


def sentence(results: Results, standing: Standing) -> str:
    baseline, interval = results.pool.baseline, standing.speedup_interval
    figures = f"speed-up {factor(standing.speedup)} in {results.cost}"
    if interval:
        figures += f", {CONFIDENCE:.0%} interval {span(interval, factor)}"
    if standing.verdict == Verdict.UNKNOWN:
        words = f"{standing.name} against {baseline}: not enough evidence ({standing.reason})"
    else:
        words = f"{standing.name} is {standing.verdict} than {baseline}"
    missed = [
        name
        for name in results.pool.scored
        if math.isinf(standing.workloads[name].time)
        and math.isfinite(results.grid[baseline][name].time)
    ]
    caveat = f" It misses {count(len(missed), 'target')} that the baseline reaches."
    return f"{words}; {figures}.{caveat if missed else ''}"


def leaderboard(results: Results) -> Table:
    others = [cost for cost in ("seconds", "steps", "examples") if cost != results.cost]
    others = [cost for cost in others if any(cost in each.speedups for each in results.submissions)]
    interval = f"{CONFIDENCE:.0%} interval"
    headings = ["Rank", "Submission", "Score", interval, "Targets", f"Speed-up in {results.cost}"]
    headings += [interval, *(f"In {cost}" for cost in others), "Verdict"]
    rows = [
        [
            str(each.rank),
            each.name,
            f"{each.score:.4f}",
            span(each.score_interval, "{:.2f}".format),
            f"{each.targets_reached} of {len(results.pool.scored)}",
            factor(each.speedup),
            span(each.speedup_interval, factor),
            *(factor(each.speedups.get(cost)) for cost in others),
            str(each.verdict),
        ]
        for each in results.submissions
    ]
    return Table(headings, rows, left=(1, len(headings) - 1))


def times(results: Results) -> Table:
    scored = results.pool.scored
    rows = [
        [each.name, *(_marked_time(each.workloads[name]) for name in scored)]
        for each in results.submissions
    ]
    return Table(["Submission", *scored], rows)


def workload(results: Results, name: str) -> Table:
    """Without the columns that no row fills."""
    rows = [
        {"Submission": each.name, **_workload_row(results, each.workloads[name])}
        for each in sorted(results.submissions, key=lambda each: each.workloads[name].time)
    ]
    headings = [heading for heading in rows[0] if any(row[heading] != "-" for row in rows)]
    return Table(headings, [[row[heading] for heading in headings] for row in rows])


def _workload_row(results: Results, result: WorkloadResult) -> dict[str, str]:
    reached = sum(map(math.isfinite, result.studies.values()))
    split = result.time_split
    others = (cost for cost in ("seconds", "steps", "examples") if cost != results.cost)
    return {
        results.cost.title(): _marked_time(result),
        f"{CONFIDENCE:.0%} interval": span(result.interval, amount),
        **{cost.title(): amount(result.costs.get(cost)) for cost in others},
        "Studies at target": f"{reached} of {len(result.studies)}" if result.studies else "-",
        "Ties baseline": "yes" if result.ties_baseline else "-",
        "Closest value": "-" if result.gap is None else f"{result.best_value:.6g}",
        "Gap": "-" if result.gap is None else f"{result.gap:.3g}",
        "First step (s)": amount(split.first_step if split else None),
        "Waiting for data (s)": amount(split.waiting_for_data if split else None),
        "Updating (s)": amount(split.updating if split else None),
    }


def relaxed(results: Results) -> Table:
    rows = [
        [name, *(f"{level.ranks[name]} ({level.scores[name]:.2f})" for level in results.relaxed)]
        for name in (each.name for each in results.submissions)
        if name in results.pool.studies
    ]
    return Table(["Submission", *(f"{level.share:.0%}" for level in results.relaxed)], rows)


def _marked_time(result: WorkloadResult) -> str:
    if math.isinf(result.time):
        return "miss" if result.studies else "-"
    mark = "*" if result.fastest else "≈" if result.ties_fastest else ""
    return mark + ("†" if result.ratio == math.inf else "") + amount(result.time)


def amount(number: float | None) -> str:
    if number is None or math.isinf(number):
        return "-" if number is None else "miss"
    if number >= 1e12:
        return f"{number:.0e}"
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def factor(number: float | None) -> str:
    if number is None:
        return "-"
    return (f"{number:.2f}" if 0.01 <= number < 1000 else f"{number:.0e}") + _TIMES


def span(interval: Interval | None, show: Callable[[float], str]) -> str:
    if interval is None:
        return "-"
    low, high = interval
    return f"{show(low)} or more" if math.isinf(high) else f"{show(low)} to {show(high)}"


def markdown(table: Table, captions: Sequence[str]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", text)

    rule = [":--" if index in table.left else "--:" for index in range(len(table.headings))]
    heading, *rows = ([escape(cell) for cell in row] for row in (table.headings, *table.rows))
    lines = [f"| {' | '.join(row)} |" for row in (heading, rule, *rows)]
    return "\n".join([*lines, "", *map(escape, captions), ""])


def latex(table: Table, captions: Sequence[str]) -> str:
    """A `tabular` that needs no package."""

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(escape, cells)) + r" \\"

    def escape(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    width = len(table.headings)
    alignment = "".join("l" if index in table.left else "r" for index in range(width))
    notes = [rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {escape(c)}}} \\" for c in captions]
    body = [r"\hline", line(table.headings), r"\hline", *map(line, table.rows), r"\hline", *notes]
    return "\n".join([rf"\begin{{tabular}}{{{alignment}}}", *body, r"\end{tabular}", ""])
