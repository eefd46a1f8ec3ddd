"""The smoke-scale workload in the real harness: evals, several ranks, and a resumed run."""

import os
import tempfile
from pathlib import Path
from typing import Any

from algoperf import engines
from algoperf.conformance.compare import MismatchError, array_gap, require, require_equal, within
from algoperf.conformance.subject import Subject
from algoperf.engines import placement
from algoperf.errors import RankFailedError
from algoperf.harness.api import run
from algoperf.processes import launcher
from algoperf.runlog.curves import eval_rows

_TOLERANCE = 1e-5
_ODD_BATCH_SIZE = 3
_TIMEOUT_SEC = 600


def eval_batch_size(subject: Subject) -> str:
    """Metrics do not depend on the eval batch size."""
    usual = subject.evaluate(subject.data.definition.eval_batch_size)
    return _same_metrics(subject.evaluate(_ODD_BATCH_SIZE), usual)


def ranks(subject: Subject) -> str:
    """Metrics are the same in one process and in two."""
    alone = subject.evaluate(subject.data.definition.eval_batch_size)
    arguments = subject.name, subject.framework, subject.scratch
    try:
        together = launcher.call(launcher.Job(workers=2), _evaluate_as_a_rank, *arguments)
    except RankFailedError as error:
        raise MismatchError(str(error)) from None
    return _same_metrics(together, alone)


def resume(subject: Subject) -> str:
    """A run that stops and resumes logs exactly the metrics of one that does not."""

    def metrics(**flags: Any) -> list[dict[str, str]]:
        (result,) = run(
            framework=subject.framework,
            workload=subject.name,
            scale="smoke",
            data_dir=subject.scratch,
            experiment_dir=experiments,
            rng_seed=0,
            **flags,
        )
        require(not result.error, f"the run failed:\n{result.error}")
        return [{key: row[key] for key in row if "/" in key} for row in eval_rows(result.folder)]

    with tempfile.TemporaryDirectory(dir=subject.scratch) as experiments:
        whole = metrics(experiment_name="whole")
        stop = subject.data.definition.eval_period_steps
        stopped = metrics(experiment_name="parts", max_global_steps=stop)
        resumed = metrics(experiment_name="parts", resume_last_run=True)
    counts = len(stopped), len(resumed), len(whole)
    require(counts[0] < counts[1] == counts[2], "{} and then {} evals, of {}".format(*counts))
    require(whole[-1] != stopped[-1], "training changes no metric")
    for ours, theirs in zip(resumed, whole, strict=True):
        require_equal("the resumed and the whole run", ours, theirs)
    return f"{len(whole)} evals"


def _same_metrics(found: dict[str, float], expected: dict[str, float]) -> str:
    require(found.keys() == expected.keys(), f"the metrics are {[*found]}, not {[*expected]}")
    gaps = (within(name, array_gap(found[name], expected[name]), _TOLERANCE) for name in expected)
    return f"largest gap: {max(gaps):.1e}"


def _evaluate_as_a_rank(name: str, framework: str, scratch: Path) -> dict[str, float]:
    os.environ.update(placement.ON_THE_CPU)
    engines.start_engine(framework, placement.Request(engine="cpu", timeout_sec=_TIMEOUT_SEC))
    subject = Subject(name, framework, scratch)
    return subject.evaluate(subject.data.definition.eval_batch_size)
