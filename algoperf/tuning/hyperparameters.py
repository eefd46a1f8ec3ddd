"""Where hyperparameters come from: a search space, --hparams, or the optimizer's default."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from absl import logging

from algoperf import files
from algoperf.algorithms import values
from algoperf.algorithms.wrapped import WrappedSubmission
from algoperf.errors import InputError, suggest
from algoperf.loader.sources import SubmissionSource
from algoperf.loader.submission import Submission
from algoperf.tuning import search_space as spaces
from algoperf.tuning.search_space import Point, SearchSpace

NO_SEARCH_SPACE = "none"
_DECADES_EACH_WAY = 2


class TuningRequest(NamedTuple):
    """The tuning flags, as they were typed."""

    algorithm: str
    ruleset: str
    scale: str
    search_space: str | None
    hparams: str | Mapping[str, Any] | None
    trials: int


class Given(NamedTuple):
    """The tuning input that can be read and checked before the submission is loaded."""

    request: TuningRequest
    path: Path | None = None
    space: SearchSpace | None = None
    fixed: Point | None = None


def read(request: TuningRequest, source: SubmissionSource) -> Given:
    if request.ruleset == "self":
        return Given(request)
    fixed = None if request.hparams in (None, "") else spaces.read_point(request.hparams or {})
    path = source.search_space
    if path and request.scale == "mini" and (own := path.with_stem(f"{path.stem}_mini")).is_file():
        path = own
    if named := request.search_space:
        path = None if named.lower() == NO_SEARCH_SPACE else files.expanded(named)
    return Given(request, path, spaces.read_search_space(path) if path else None, fixed)


def search_space(given: Given, submission: Submission) -> SearchSpace | None:
    """The space to draw from, or None under self-tuning. A wrapped optimizer checks its values."""
    wrapped, fixed, count = submission.wrapped, given.fixed or {}, given.request.trials
    space = _overlaid(given.space or [{}], fixed, wrapped)
    with _naming_the_source(given):
        if wrapped:
            for point in spaces.extreme_points(space):
                wrapped.configure(point)
        else:
            space = typed(space, given.space)
    if given.request.ruleset == "self":
        return None
    if given.space:
        if fixed:
            _explain_overlay(given, space)
        return space
    if wrapped and (rates := _rates_to_try(wrapped, fixed, count)):
        return [{"learning_rate": rate} | fixed for rate in rates]
    if not wrapped and given.fixed is None:
        raise InputError(
            "External tuning needs --tuning_search_space=FILE or --hparams. For a submission with "
            "no hyperparameters, use --tuning_ruleset=self."
        )
    return [spaces.middle_point(space)] * count


def _overlaid(space: SearchSpace, fixed: Point, wrapped: WrappedSubmission | None) -> SearchSpace:
    """For a wrapped optimizer, a fixed `lr` also takes the place of a searched `learning_rate`."""
    replaced = [
        name
        for name in spaces.middle_point(space)
        if wrapped and any(wrapped.factory_at(fixed).are_synonyms(name, other) for other in fixed)
    ]
    return spaces.with_fixed(spaces.without(space, replaced), fixed)


def _explain_overlay(given: Given, space: SearchSpace) -> None:
    assert given.space and given.fixed
    if rest := ", ".join(name for name in spaces.middle_point(space) if name not in given.fixed):
        logging.info("%s still sets %s.", given.path, rest)


def require_read(given: Given, source: SubmissionSource) -> None:
    """Refuses a name in --hparams that an unwrapped submission would silently ignore."""
    if source.is_wrapped or not given.fixed:
        return
    known = spaces.middle_point(given.space or [{}])
    if unread := source.never_reads(given.fixed):
        advice = suggest(unread[0], known) if known else "Drop it."
        raise InputError(f"--hparams: the code of {source.name} never reads {unread[0]}. {advice}")
    if known and (added := ", ".join(name for name in given.fixed if name not in known)):
        logging.warning("%s has no %s. Does the submission read that?", given.path, added)


def as_read(given: Given, space: SearchSpace | None) -> Point | None:
    """The values of --hparams, as the trials get them."""
    return given.fixed and {name: spaces.middle_point(space or [{}])[name] for name in given.fixed}


def typed(space: SearchSpace, stated: SearchSpace | None) -> SearchSpace:
    """Gives values the types that they have in `stated`, for a submission that is not wrapped."""
    points = spaces.extreme_points(stated or [{}])

    def read(name: str, value: Any) -> Any:
        typed = values.read_like(name, value, [point[name] for point in points if name in point])
        return list(typed) if isinstance(typed, tuple) else typed

    return spaces.mapped(space, read)


@contextlib.contextmanager
def _naming_the_source(given: Given) -> Iterator[None]:
    where = [str(given.path)] if given.path else []
    where += ["--hparams"] if given.fixed else []
    try:
        yield
    except InputError as error:
        raise InputError(f"{' with '.join(where) or given.request.algorithm}: {error}") from None


def _rates_to_try(wrapped: WrappedSubmission, fixed: Point, count: int) -> list[float]:
    factory = wrapped.factory_at(fixed)
    if factory.rate_argument is None or factory.sets_rate(fixed):
        return []
    default = wrapped.configure(fixed)[1][factory.rate_argument]
    if not isinstance(default, int | float) or default <= 0:
        return []
    logging.info("With no search space, the learning rate is searched around %g.", default)
    return [default * 10**decades for decades in itertools.islice(_offsets(), count)]


def _offsets() -> Iterator[float]:
    """Yields 0, 1/2, -1/2, 1, -1, ... up to the limit, and then halves the gaps again and again."""
    yield 0
    for level in itertools.count(1):
        stride = 1 if level == 1 else 2
        for numerator in range(1, _DECADES_EACH_WAY * 2**level + 1, stride):
            yield from (numerator / 2**level, -numerator / 2**level)
