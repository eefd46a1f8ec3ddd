"""`algoperf compare`."""

from collections.abc import Sequence

from algoperf.cli import flags
from algoperf.cli.main import resumable, show_logs
from algoperf.comparison.settings import CompareSettings

_USAGE = """
    Says whether each algorithm reaches the workloads' targets faster than the baseline does. It
    tunes each algorithm on each workload, and then confirms the best setting on new seeds.

    Usage: algoperf compare BASELINE [ALGORITHM...] [flags]
           algoperf compare STUDY.yaml [ALGORITHM...] [flags]

    An algorithm is a name from `algoperf list`, a submission's file or folder, an import name such
    as torch.optim.AdamW, or FILE.py:NAME. Put LABEL= before it to give it another name. STUDY.yaml
    holds flags as YAML fields. If you repeat the command, it runs only the missing trials.
"""


def main(arguments: Sequence[str]) -> int:
    values, words = flags.parse(CompareSettings, arguments or ["--help"], _USAGE)
    # Imported late, so that help and mistakes in flags need no NumPy.
    from algoperf.cli.score import show, show_trend
    from algoperf.comparison.api import comparison_for
    from algoperf.scoring.scorer import Scoring

    show_logs()
    comparison = comparison_for(words, values)
    with resumable():
        comparison.run()
    if not comparison.settings.dry_run:
        result, report = comparison.score()
        print()
        show(result) if isinstance(result, Scoring) else show_trend(result)
        print(f"\nReport: {report}")
    return int(bool(comparison.failed))
