"""`algoperf cost`."""

from collections.abc import Sequence

from algoperf.cli import flags
from algoperf.cli.main import show_logs
from algoperf.cli.score import print_table, print_text
from algoperf.costing.settings import CostSettings

_USAGE = """
    Measures what a step of each algorithm costs on a full-size model, on this machine: the time of
    its update beside that of the forward and backward pass, and the memory of its state. The
    bundled workloads need no data set.

    Usage: algoperf cost BASELINE [ALGORITHM...] --workloads=NAMES [flags]

    An algorithm is a name from `algoperf list`, a submission's file or folder, an import name such
    as torch.optim.AdamW, or FILE.py:NAME. Put LABEL= before it to give it another name.
"""


def main(arguments: Sequence[str]) -> int:
    values, words = flags.parse(CostSettings, arguments or ["--help"], _USAGE)
    values["algorithms"] = [*words, *values.get("algorithms", ())]
    settings = CostSettings(**values)
    # Imported late, so that help and mistakes in flags need no NumPy.
    from algoperf.costing import procedure, wording

    show_logs()
    by_workload = []
    for costs in procedure.measure(settings):
        by_workload.append(costs)
        print_text(["", wording.heading(costs[0])])
        print_table(wording.table(costs))
        print_text(wording.sentences(costs))
    print_text(["", *wording.overall(by_workload), wording.CAUTION])
    return 0
