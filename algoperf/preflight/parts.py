"""One part of a check: loading, the search space, the batch sizes, or one workload."""

import dataclasses
import tempfile
import traceback
from collections.abc import Iterator
from pathlib import Path

from algoperf import engines
from algoperf.definitions import load_definition
from algoperf.errors import InputError
from algoperf.harness import resolution
from algoperf.harness.settings import RunSettings
from algoperf.loader.sources import SubmissionSource
from algoperf.loader.submission import Submission
from algoperf.preflight import findings, reading, training
from algoperf.preflight.findings import Problem
from algoperf.preflight.settings import CheckSettings
from algoperf.tuning import hyperparameters, search_space
from algoperf.tuning.search_space import Point
from algoperf.workloads import build_workload
from algoperf.workloads.own.base import OwnWorkload
from algoperf.workloads.own.roles import listed

LOADING, SEARCH_SPACE, BATCH_SIZES = "loading", "search space", "batch sizes"


def problems(check: CheckSettings, framework: str, subject: str, scratch: Path) -> list[Problem]:
    found: list[Problem] = []
    try:
        found.extend(_problems(check, framework, subject, scratch))
        is_workload = subject not in (LOADING, SEARCH_SPACE, BATCH_SIZES)
        if is_workload and all(problem.status != "failed" for problem in found):
            found.extend(_own_model(check, framework, subject))
    except InputError as error:
        found.append(findings.from_refusal(str(error)))
    except Exception:
        found.append(findings.from_traceback(traceback.format_exc()))
    remarks = "\n".join(problem.message for problem in found if problem.status == "passed")
    others = [problem for problem in found if problem.status != "passed"]
    return [Problem("passed", remarks), *others] if remarks else others


def _problems(
    check: CheckSettings, framework: str, subject: str, scratch: Path
) -> Iterator[Problem]:
    settings = check.for_run(framework, subject)
    engines.start_engine(framework)
    source = resolution.source_of(settings)
    try:
        submission = source.load()
        if subject == LOADING:
            if source.legacy_needs:
                yield Problem(
                    "passed", f"As an older submission, with {', '.join(source.legacy_needs)}."
                )
            return
        if subject == BATCH_SIZES:
            yield from reading.batch_sizes(submission, check.rules, check.named_workloads)
            return
        point = _point(check, settings, source, submission)
    finally:
        source.unload()
    if subject != SEARCH_SPACE:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        yield from training.problems(_at(point, settings, folder, check.data_dir or scratch))
    elif point is not None and not submission.wrapped:
        yield from reading.hyperparameter_names(source, point)


def _own_model(check: CheckSettings, framework: str, subject: str) -> Iterator[Problem]:
    """Says how the user's own model was understood, so that they can correct it."""
    definition = load_definition(subject, "smoke", check.rules)
    workload = build_workload(definition, framework) if "source" in definition else None
    if not isinstance(workload, OwnWorkload):
        return
    split = workload.examination.roles.split()
    lines = [f"{role}: {listed(names)}." for role, names in split.items()]
    if not workload.smooths:
        lines.append("The loss names no label_smoothing, so that hyperparameter has no effect.")
    yield Problem("passed", "\n".join(lines))
    for warning in workload.examination.warnings:
        yield findings.from_refusal(warning)._replace(status="warning")


def _point(
    check: CheckSettings, settings: RunSettings, source: SubmissionSource, submission: Submission
) -> Point | None:
    """Takes the middle of the search space, since a sound submission may diverge at its edges."""
    given = hyperparameters.read(resolution.tuning_of(settings), source)
    if not (check.tuning_ruleset or given.space or given.fixed or submission.wrapped):
        return None
    space = hyperparameters.search_space(given, submission)
    return None if space is None else search_space.middle_point(space)


def _at(point: Point | None, settings: RunSettings, folder: Path, data: str | Path) -> RunSettings:
    # The point is passed as --hparams, since a search space cannot hold lists such as `betas`.
    (space := folder / "space.json").write_text("[{}]")
    return dataclasses.replace(
        settings,
        tuning_ruleset="self" if point is None else "external",
        tuning_search_space=None if point is None else str(space),
        hparams=point,
        experiment_dir=str(folder),
        data_dir=str(data),
    )
