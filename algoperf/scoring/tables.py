"""The results as words and tables of plain text, for the terminal, HTML, Markdown and LaTeX."""

import math
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from algoperf.scoring.audit import count
from algoperf.scoring.evidence import CONFIDENCE, Interval, Verdict
from algoperf.scoring.published import CREDIT
from algoperf.scoring.results import Results, Standing, WorkloadResult
from algoperf.scoring.settings import COSTS
from algoperf.scoring.tuned.findings import Entry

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
_CAPTION_WIDTH = 120
INTERVAL = f"{CONFIDENCE:.0%} interval"


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    left: tuple[int, ...] = (0,)
    """The columns that hold words. The others hold numbers."""


def captions(results: Results) -> list[str]:
    """What kind of result this is. It goes wherever the leaderboard goes."""
    pool = results.pool
    parts = [f"Rules {pool.rules}", f"{pool.tuning_ruleset} tuning"]
    if results.settings.as_published:
        parts.append("trials chosen as published")
    if results.development:
        label = f"Development result ({'; '.join(results.development)}). {', '.join(parts)}."
    else:
        label = f"{', '.join(parts)}, full scale, {count(len(pool.scored), 'workload')}."
        if results.shortfalls:
            label += " The numbers of studies or trials are not the rules'."
    return [label, f"Speed-ups are over {pool.baseline}.", *([CREDIT] if pool.published else [])]


def remarks(
    entries: Iterable[Standing | Entry], chosen: str, costs: Sequence[str] = COSTS
) -> Iterator[str]:
    """Why speed-ups in these costs are withheld. If the chosen one is, the others are left out."""
    names: dict[tuple[str, str], list[str]] = {}
    for entry in entries:
        for cost in [chosen] if chosen in entry.withheld else entry.withheld:
            if cost in costs:
                names.setdefault((cost, entry.withheld[cost]), []).append(entry.name)
    for (cost, reason), some in names.items():
        yield f"No speed-up in {cost} for {', '.join(some)}: {reason}."


def times_caption(results: Results) -> str:
    held_out = " † counts as a miss by the rules of v0.5." if results.pool.held_out else ""
    is_incomplete = any(
        result.incomplete for entry in results.submissions for result in entry.workloads.values()
    )
    incomplete = " Incomplete trials score as misses, so ≤ marks a time that they might lower."
    return (
        f"{results.cost.title()} to target, the median over studies. * marks the fastest. ≈ marks "
        "a tie with it: the evals are too far apart to show which reached the target first."
        f"{held_out}{incomplete * is_incomplete}"
    )


def sentence(results: Results, standing: Standing) -> str:
    baseline, figures = results.pool.baseline, grounds(results, standing)
    if standing.verdict in (Verdict.UNKNOWN, Verdict.INCOMPLETE):
        return f"{standing.name} against {baseline}: {standing.verdict}; {figures}"
    return f"{standing.name} is {standing.verdict} than {baseline}: {figures}"


def grounds(results: Results, standing: Standing) -> str:
    if standing.speedup is None:
        return f"{standing.reason}."
    figures = f"speed-up {factor(standing.speedup)} in {results.cost}"
    if standing.speedup_interval:
        figures += f" ({INTERVAL} {span(standing.speedup_interval, factor)})"
    return f"{figures}; {standing.reason}." if standing.reason else f"{figures}."


def leaderboard(results: Results) -> Table:
    known = {cost for entry in results.submissions for cost in entry.speedups}
    others = [cost for cost in COSTS if cost in known and cost != results.cost]
    headings = ["Rank", "Submission", "Score", INTERVAL, "Targets reached"]
    headings += [f"Speed-up in {results.cost}", INTERVAL]
    headings += [*(f"In {cost}" for cost in others), "Verdict"]
    rows = [
        [
            str(entry.rank),
            entry.name,
            f"{entry.score:.4f}",
            span(entry.score_interval, "{:.2f}".format),
            f"{entry.targets_reached} of {len(results.pool.scored)}",
            factor(entry.speedup),
            span(entry.speedup_interval, factor),
            *(factor(entry.speedups.get(cost)) for cost in others),
            str(entry.verdict),
        ]
        for entry in results.submissions
    ]
    return Table(headings, rows, left=(1, len(headings) - 1))


def times(results: Results) -> Table:
    scored = results.pool.scored
    rows = [
        [entry.name, *(_marked_time(entry.workloads[name]) for name in scored)]
        for entry in results.submissions
    ]
    return Table(["Submission", *scored], rows)


def workload(results: Results, name: str) -> Table:
    rows = [
        {"Submission": entry.name, **_workload_row(results, entry.workloads[name])}
        for entry in sorted(results.submissions, key=lambda entry: entry.workloads[name].time)
    ]
    return _filled_columns(rows)


def provenance(results: Results) -> Table:
    rows = []
    for entry in results.submissions:
        trials = results.pool.trials_of(entry.name)
        rows.append(
            {
                "Submission": entry.name,
                "Studies": str(len({trial.place.study for trial in trials}) or "-"),
                "Trials": str(len(trials) or "-"),
                "Published score": "-" if trials else f"{entry.published_score:.4f}",
                **{
                    name.replace("_", " ").capitalize(): _listed(values) or "-"
                    for name, values in entry.conditions.items()
                },
            }
        )
    table = _filled_columns(rows)
    words = "Submission", "Hardware", "Schedule"
    return table._replace(left=tuple(i for i, name in enumerate(table.headings) if name in words))


def versions(results: Results) -> Table:
    rows = [
        [entry.name, subject, _listed(values)]
        for entry in results.submissions
        for subject, values in entry.versions.items()
    ]
    return Table(["Submission", "What changed", "Versions"], rows, left=(0, 1, 2))


def unequal(results: Results) -> Table:
    rows = [
        [item.subject, _listed(item.values), ", ".join(item.costs), "yes" if item.allowed else "no"]
        for item in results.unequal
    ]
    return Table(["What differs", "Values", "Affects", "Allowed"], rows, left=(0, 1, 2))


def _listed(values: Sequence[str]) -> str:
    """Digests are cut to 12 digits."""
    return re.sub(r"\b([0-9a-f]{12})[0-9a-f]{52}\b", r"\1", ", ".join(values))


def _filled_columns(rows: list[dict[str, str]]) -> Table:
    headings = [heading for heading in rows[0] if any(row[heading] != "-" for row in rows)]
    return Table(headings, [[row[name] for name in headings] for row in rows])


def _workload_row(results: Results, result: WorkloadResult) -> dict[str, str]:
    reached = sum(map(math.isfinite, result.studies.values()))
    split, costs = (
        result.time_split,
        result.costs if result.studies and not result.incomplete else {},
    )
    others = (cost for cost in COSTS if cost != results.cost)
    return {
        results.cost.title(): _marked_time(result),
        INTERVAL: span(result.interval, amount),
        **{cost.title(): amount(costs.get(cost)) for cost in others},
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
        for name in (entry.name for entry in results.submissions)
        if name in results.pool.studies
    ]
    return Table(["Submission", *(f"{level.share:.0%}" for level in results.relaxed)], rows)


def _marked_time(result: WorkloadResult) -> str:
    if math.isinf(result.time):
        return "incomplete" if result.incomplete else "miss" if result.studies else "-"
    mark = "*" if result.fastest else "≈" if result.ties_fastest else ""
    return (
        mark
        + ("†" if result.ratio == math.inf else "")
        + "≤" * result.incomplete
        + amount(result.time)
    )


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
    lines = (
        part
        for caption in captions
        for part in textwrap.wrap(caption, _CAPTION_WIDTH, break_on_hyphens=False)
    )
    notes = [rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {escape(part)}}} \\" for part in lines]
    body = [r"\hline", line(table.headings), r"\hline", *map(line, table.rows), r"\hline", *notes]
    return "\n".join([rf"\begin{{tabular}}{{{alignment}}}", *body, r"\end{tabular}", ""])
