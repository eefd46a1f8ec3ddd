"""`algoperf run`, which is also `python submission_runner.py`."""

import math
import sys
from collections.abc import Sequence

from algoperf.cli import flags
from algoperf.cli.main import show_logs
from algoperf.errors import InputError
from algoperf.harness.settings import RunSettings

_USAGE = """
    Trains with one submission on one workload, and reports the time to the validation target.

    Usage: algoperf run --framework=pytorch --workload=mnist --scale=mini [flags]
           algoperf run --optimizer=torch.optim.AdamW --workload=mnist --scale=mini [flags]
           python submission_runner.py [the same flags]
           torchrun --nproc_per_node=2 submission_runner.py [the same flags]
           srun --ntasks=2 algoperf run [the same flags]
"""


def main(arguments: Sequence[str]) -> int:
    values, rest = flags.parse(RunSettings, arguments, _USAGE)
    if rest:
        raise InputError(f"Unexpected argument {rest[0]!r}. Flags look like --flag=value.")
    settings = RunSettings(**values)
    # These imports come late, so that --help and mistakes in flags need no NumPy.
    from algoperf.harness import launching
    from algoperf.processes import launcher

    if job := launching.job_to_start(settings):
        return launcher.launch(job, ["-m", "algoperf", "run", *arguments])
    return _run(settings)


def _run(settings: RunSettings) -> int:
    from algoperf.cli import display
    from algoperf.engines.placement import launched_rank
    from algoperf.harness.runner import run_trials
    from algoperf.harness.trial.interrupts import Interrupted
    from algoperf.runlog.records import Outcome

    show_logs()
    is_main = launched_rank() == 0
    try:
        results = run_trials(settings, display.watcher())
    except Interrupted as stop:
        if is_main:
            saved = "Saved" if settings.save_checkpoints else "Stopped, with no checkpoint"
            print(f"{saved}. To go on, run again with --resume_last_run.", file=sys.stderr)
        return stop.status
    if is_main:
        display.show_results(results)
    # A diverged trial is part of tuning, but a run in which every trial diverged has failed.
    only_diverged = all(
        result.outcome == Outcome.DIVERGED and math.isinf(result.time_to_target)
        for result in results
    )
    return int(only_diverged or any(result.outcome == Outcome.FAILED for result in results))
