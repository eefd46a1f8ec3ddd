"""Where hyperparameters come from: a search space, --hparams, or the optimizer's default."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from absl import logging

from algoperf.algorithms.wrapped import WrappedSubmission
from algoperf.errors import InputError
from algoperf.harness import search_space as spaces
from algoperf.harness.search_space import Point, SearchSpace
from algoperf.harness.settings import RunSettings
from algoperf.harness.sources import SubmissionSource
from algoperf.harness.submission import Submission

_DECADES_EACH_WAY = 2


class Given(NamedTuple):
    """What can be read, and refused, before the submission is loaded."""

    path: Path | None = None
    space: SearchSpace | None = None
    fixed: Point | None = None


def read(settings: RunSettings, source: SubmissionSource) -> Given:
    if settings.tuning_ruleset == "self":
        return Given()
    fixed = spaces.read_point(settings.hparams) if settings.hparams else None
    path = None if fixed else source.search_space
    if settings.tuning_search_space:
        path = Path(settings.tuning_search_space).expanduser()
    return Given(path, path and spaces.read_search_space(path), fixed)


def search_space(settings: RunSettings, given: Given, submission: Submission) -> SearchSpace | None:
    """None under self-tuning. For a wrapped optimizer, the names and values are checked."""
    wrapped, fixed, count = submission.wrapped, given.fixed or {}, settings.num_tuning_trials
    if wrapped:
        _check(wrapped, given, settings)
    if settings.tuning_ruleset == "self":
        return None
    if given.space:
        return spaces.with_fixed(given.space, fixed)
    if wrapped and (rates := _rates_to_try(wrapped, fixed, count)):
        return [{"learning_rate": rate} | fixed for rate in rates]
    if not wrapped and not fixed:
        raise InputError(
            "External tuning needs --tuning_search_space=FILE or --hparams. For a submission with "
            "no hyperparameters, use --tuning_ruleset=self."
        )
    return [fixed] * count


def _check(wrapped: WrappedSubmission, given: Given, settings: RunSettings) -> None:
    where = [str(given.path)] if given.path else []
    where += ["--hparams"] if given.fixed else []
    try:
        space = spaces.with_fixed(given.space or [{}], given.fixed or {})
        for point in spaces.extreme_points(space):
            wrapped.configure(point)
    except InputError as error:
        raise InputError(f"{' with '.join(where) or settings.algorithm}: {error}") from None


def _rates_to_try(wrapped: WrappedSubmission, fixed: Point, count: int) -> list[float]:
    factory = wrapped.factory
    if factory.rate_argument is None or factory.sets_rate(fixed):
        return []
    default = wrapped.configure(fixed)[1][factory.rate_argument]
    if not isinstance(default, int | float) or default <= 0:
        return []
    logging.info("With no search space, the learning rate is searched around %g.", default)
    return [default * 10**decades for decades in itertools.islice(_offsets(), count)]


def _offsets() -> Iterator[float]:
    """0, 1/2, -1/2, 1, -1, ... to the limit; then the gaps between them, halved again and again."""
    yield 0
    for level in itertools.count(1):
        stride = 1 if level == 1 else 2
        for numerator in range(1, _DECADES_EACH_WAY * 2**level + 1, stride):
            yield from (numerator / 2**level, -numerator / 2**level)
