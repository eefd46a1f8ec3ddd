"""Writes the result of a trial that crashed, so that the scorer does not overlook it."""

import math
import time

from algoperf.comparison.plan import Trial
from algoperf.harness import provenance
from algoperf.harness.settings import RunSettings
from algoperf.harness.trial import seeds
from algoperf.runlog import identity, records
from algoperf.runlog.records import Outcome, TrialResult


def record(trial: Trial, settings: RunSettings, how: str) -> TrialResult:
    if not records.count_starts(trial.folder):
        _write_start(trial, settings)
    start = records.last_start(trial.folder)
    assert start
    result = TrialResult(
        trial=trial.number,
        outcome=Outcome.FAILED.value,
        time_to_target=math.inf,
        steps_to_target=None,
        best_value=None,
        global_step=0,
        submission_time=0.0,
        hyperparameters=records.read_hyperparameters(trial.folder),
        rng_seed=start["rng_seed"],
        error=how,
        provenance={name: start[name] for name in start if not name.startswith("workload.")},
        folder=trial.folder,
        started_at=time.time(),
        ended_at=time.time(),
    )
    records.write_result(result)
    return result


def _write_start(trial: Trial, settings: RunSettings) -> None:
    """Writes what is known of a trial that ended before it could write its own meta data."""
    assert settings.rng_seed is not None
    definition = trial.run.workload.definition
    meta_data = {
        "rng_seed": seeds.trial_seed(settings.rng_seed, trial.number),
        "run_seed": settings.rng_seed,
        **identity.identity_of(trial.run.algorithm.facts),
        "overrides": dict(definition.overrides),
        **{name: getattr(settings, name) for name in ("scale", "rules", "tuning_ruleset")},
        **provenance.workload_facts(definition),
    }
    records.write_start(trial.folder, 0, vars(settings), meta_data, None)
