"""Below full scale, times runs again if they were not interleaved with the baseline's."""

import collections
import time

from absl import logging

from algoperf.comparison.agenda import Agenda
from algoperf.comparison.kept_definitions import SET_ASIDE
from algoperf.comparison.plan import Plan, Run
from algoperf.comparison.result_cache import ResultCache
from algoperf.scoring.audit import count
from algoperf.scoring.interleaving import Span, are_interleaved


def time_again(plan: Plan, cache: ResultCache, agenda: Agenda) -> bool:
    """Discards a workload's timed runs unless all can be interleaved. Returns whether it did."""
    settings = plan.settings
    if settings.scale == "full" or settings.verdict_cost != "seconds":
        return False
    spans: dict[str, dict[str, dict[tuple[str, int], Span]]] = collections.defaultdict(dict)
    runs: dict[str, dict[Run, None]] = collections.defaultdict(dict)
    now = time.time()
    for turn, trial in enumerate(trial for trial in agenda.trials if trial.run.is_timed):
        run, result = trial.run, cache.is_done(trial) and cache.result(trial)
        span = (result.started_at, result.ended_at) if result else (now + turn, now + turn + 0.5)
        rounds = spans[run.workload.name].setdefault(run.algorithm.name, {})
        rounds[run.stage, trial.number] = span
        runs[run.workload.name][run] = None
    stale: list[Run] = []
    for workload, entries in spans.items():
        baseline = entries.get(plan.algorithms[0].name, {})
        if not all(are_interleaved(rounds, baseline) for rounds in entries.values()):
            stale += filter(cache.time_again, runs[workload])
    if stale:
        logging.info(
            "%s did not take turns with the baseline, and are timed again. They go to %s. With "
            "--cost=examples they would count as they are.",
            *(count(len(stale), "earlier run"), plan.root / SET_ASIDE),
        )
    return bool(stale)
