"""`algoperf compare`."""

from collections.abc import Sequence

from algoperf.cli import flags
from algoperf.cli.main import resumable, show_logs
from algoperf.comparison.settings import CompareSettings

_USAGE = """
    Tunes each algorithm on each workload, confirms it on fresh seeds, and says which is faster.

    Usage: algoperf compare BASELINE [ALGORITHM...] [flags]
           algoperf compare STUDY.yaml [ALGORITHM...] [flags]

    An algorithm is a bundled name, a file or folder, an import name such as torch.optim.AdamW, or
    FILE.py:NAME. Put LABEL= before it to give it another name. Running the command again does only
    what is missing.
"""


def main(arguments: Sequence[str]) -> int:
    if not arguments or flags.wants_help(arguments):
        print(flags.describe(CompareSettings, _USAGE))
        return 0
    values, words = flags.parse(CompareSettings, arguments, only_given=True)
    # Imported late, so that help and mistakes in flags need no NumPy.
    from algoperf.cli.score import show
    from algoperf.comparison.procedure import Comparison
    from algoperf.comparison.study_file import with_study_file

    show_logs()
    comparison = Comparison(with_study_file(words, values))
    with resumable():
        comparison.run()
    if not comparison.settings.dry_run:
        scoring, report = comparison.score()
        print()
        show(scoring)
        print(f"\nReport: {report}")
    return int(bool(comparison.failed))
