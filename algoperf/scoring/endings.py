"""Whether a trial's log shows how it ended. One that does not says nothing about speed."""

import bisect
import dataclasses
import itertools
import math

from algoperf.runlog.curves import Curve
from algoperf.scoring.logs import Trial
from algoperf.scoring.workloads import Workload

_ENDED_EARLY = {
    "failed": "ended in an error",
    "max_global_steps": "were stopped by --max_global_steps",
    "max_time_sec": "were stopped by --max_time_sec",
}
# An eval waits for the step under way, and the steps of one trial vary in length.
_SPARE_STEPS, _SPARE_SHARE = 2, 0.1


def judged(trial: Trial, workload: Workload) -> Trial:
    """Sets apart the trial's evals after the budget, and notes its fault if it has one."""
    curve = trial.curve
    if workload.budget_unit == "seconds" and curve.seconds and curve.seconds[-1] > workload.budget:
        end = bisect.bisect_right(curve.seconds, workload.budget)
        within = Curve(*(column[:end] for column in curve))
        late = Curve(*(column[end:] for column in curve))
        trial = dataclasses.replace(trial, curve=within, overtime=late)
    fault = trial.fault or _fault(trial, workload)
    return dataclasses.replace(trial, fault=fault) if fault else trial


def _fault(trial: Trial, workload: Workload) -> str | None:
    curve, recorded = trial.curve, trial.recorded_time
    row = workload.target.first_hit(curve.values)
    seconds = math.inf if row is None else curve.seconds[row]
    # A comparison writes the result of a trial that was killed, without reading its evals.
    is_comparable = trial.outcome != "failed" and not trial.overtime.seconds
    if recorded is not None and is_comparable and not math.isclose(seconds, recorded, rel_tol=1e-6):
        return "have rows that give another time than their result.json"
    if row is not None:
        return None
    if trial.outcome:
        return _ENDED_EARLY.get(trial.outcome)
    if trial.is_ours:
        return "have not finished"
    if curve.values and workload.target.best(curve.values) is None:
        return "have evals, but no value of the target's metric"
    if trial.overtime.seconds or _has_ended(curve, workload):
        return None
    return "have logs that end before the budget"


def _has_ended(curve: Curve, workload: Workload) -> bool:
    """The reference does not record why a trial ended, so its last eval has to tell."""
    seconds, steps = curve.seconds, curve.steps
    if not math.isfinite(curve.values[-1]):
        return True  # It diverged.
    if abs(steps[-1] - workload.step_hint) < 1:
        return True  # The competition stopped its trials there.
    step_length = (seconds[-1] - seconds[0]) / max(1, steps[-1] - steps[0])
    # Some published logs have a longer period than their rules. One gap shows no period.
    gaps = [later - earlier for earlier, later in itertools.pairwise(seconds)]
    period = max(workload.eval_period_sec, min(gaps) if len(gaps) > 1 else 0)
    wait = (1 + _SPARE_SHARE) * period + _SPARE_STEPS * step_length
    return seconds[-1] + wait >= workload.budget
