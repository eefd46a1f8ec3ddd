"""`algoperf score`."""

import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from algoperf.cli import flags
from algoperf.cli.main import show_logs
from algoperf.errors import InputError
from algoperf.scoring.settings import COSTS, ScoreSettings

if TYPE_CHECKING:
    from algoperf.scoring.scorer import Scoring
    from algoperf.scoring.tables import Table
    from algoperf.scoring.trend.findings import Trend

_USAGE = """
    Scores logs, says whether each submission is faster than the baseline, and writes a report.

    Usage: algoperf score DIR [flags]

    DIR holds <submission>/[<study>/]<workload>_<framework>/trial_<n>/eval_measurements.csv,
    which algoperf and the MLCommons benchmark code both write.
"""


def main(arguments: Sequence[str]) -> int:
    values, words = flags.parse(ScoreSettings, arguments, _USAGE)
    if len(words) > 1:
        raise InputError("Write `algoperf score DIR`, and give all else as --flag=value.")
    settings = ScoreSettings(**values)
    folder = settings.folder(*words)
    show_logs()
    # Imported late, so that help and mistakes in flags need no NumPy.
    from algoperf.scoring.scorer import score_logs, write_files

    scoring = score_logs(folder, settings)
    show(scoring)
    print(f"\nResults: {write_files(scoring, settings)}")
    return 0


def show(scoring: "Scoring") -> None:
    from algoperf.scoring import tables
    from algoperf.scoring.tuned import break_even, sentences
    from algoperf.scoring.tuned import tables as tuned_tables

    results, findings = scoring
    # The verdicts already give the reasons for their own cost.
    other_costs = [cost for cost in COSTS if cost != results.cost]
    if findings:
        print_text(sentences.verdict(findings, entry) for entry in findings.rivals)
        print_table(tuned_tables.verdicts(findings))
        print_table(tuned_tables.by_workload(findings))
        print_text(break_even.paragraphs(findings))
        print_text(tables.remarks(findings.rivals, results.cost, other_costs))
        print_text([*sentences.notes(findings), " ".join(sentences.captions(findings))])
        return
    print(" ".join(tables.captions(results)))
    print(f"\n{tables.times_caption(results)}")
    print_table(tables.times(results))
    print_table(tables.leaderboard(results))
    for standing in results.submissions:
        if standing.name != results.pool.baseline:
            print(tables.sentence(results, standing))
    print_text(tables.remarks(results.submissions, results.cost, other_costs))


def show_trend(trend: "Trend") -> None:
    from algoperf.scoring.trend import sentences, tables

    print_text(sentences.verdicts(trend))
    print_table(tables.speedups(trend))
    print_table(tables.rungs(trend))
    print_text([*sentences.notes(trend), " ".join(sentences.captions(trend))])


def print_text(paragraphs: Iterable[str]) -> None:
    """Lines break at spaces only, and never within an interval."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for paragraph in paragraphs:
        bound = re.sub(r"(?<=\d\N{MULTIPLICATION SIGN}) to ", "\0to\0", paragraph)
        lines = textwrap.fill(bound, width, break_long_words=False, break_on_hyphens=False)
        print(lines.replace("\0", " "))


def print_table(table: "Table") -> None:
    """Splits a table that is wider than the terminal, so that no number is cut short."""
    import rich.box
    import rich.cells
    import rich.table

    from algoperf.cli.display import console

    terminal = console()
    headings = [re.sub(r"(?<=_)| (?=in |reached)", "\n", heading) for heading in table.headings]
    widths = [
        3 + max(map(rich.cells.cell_len, [*heading.split("\n"), *cells]))
        for heading, *cells in zip(headings, *table.rows, strict=True)
    ]
    names = list(range(2 if 1 in table.left else 1))
    parts = [list(names)]
    for index in range(len(names), len(widths)):
        if parts[-1] != names and sum(widths[i] for i in (*parts[-1], index)) > terminal.width:
            parts.append(list(names))
        parts[-1].append(index)
    for part in parts:
        shown = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False)
        for index in part:
            is_words = index in table.left
            shown.add_column(
                headings[index], justify="left" if is_words else "right", overflow="fold"
            )
        for row in table.rows:
            shown.add_row(*(row[index] for index in part))
        terminal.print(shown)
