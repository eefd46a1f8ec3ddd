"""Times a pass, and an update.

JAX compiles the pass and the update into one program, and a submission may mix them in any way.
So an update is timed as what a whole step takes beyond its passes. That is done on the cheapest
batch, where the passes hide little, and where a whole period of steps is affordable.
"""

import math
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

from algoperf.algorithms.recipe import Recipe
from algoperf.costing import memory, periods
from algoperf.costing.subjects import Algorithm, Model
from algoperf.errors import InputError
from algoperf.harness import provenance
from algoperf.harness.trial.budget import usual_batch_size

_LONGEST_PASS_SEC = 2.0
_REPEATS = 5
_ENOUGH_STEPS, _ENOUGH_SEC = 100, 5.0
_MOST_RESTARTS = 3
# A step on a larger batch may differ by this share from what its passes explain, through noise.
_TOLERANCE = 0.3


class PassTime(NamedTuple):
    device: str
    parameters: int
    weight_bytes: int
    batch_size: int
    """The number of examples that were timed."""
    seconds: float


class UpdateTime(NamedTuple):
    batch_size: int
    """The algorithm's own, at full scale."""
    passes: float
    passes_are_timed: bool
    """Whether the step did work that grows with the batch, and that is no plain pass."""
    seconds: float
    error: float
    """Two standard errors, from the scatter of the plain passes."""
    steps: int
    state_bytes: int


class _Turn(NamedTuple):
    """A whole step, and a plain pass beside it, so that a drifting machine slows both."""

    step: float
    plain: float
    passes: float

    @property
    def update(self) -> float:
        return self.step - self.passes * self.plain


def time_pass(model: Model, given_size: int | None) -> PassTime:
    weights, run = model.new_weights(), model.gauge.plain_pass(model.workload, Recipe())

    def seconds_at(size: int, repeats: int) -> float:
        batch = model.batch(size)
        times = [model.seconds_of(run, weights, batch, model.rng) for _ in range(1 + repeats)]
        return statistics.median(times[1:])

    size = given_size or _affordable_size(
        lambda size: seconds_at(size, 1),
        model.batches.least_size,
        usual_batch_size(model.definition),
    )
    arrays = model.gauge.parameters(weights[0])
    return PassTime(
        device=provenance.device_and_software(model.settings.framework, model.engine),
        parameters=sum(math.prod(array.shape) for array in arrays),
        weight_bytes=sum(array.nbytes for array in arrays),
        batch_size=size,
        seconds=seconds_at(size, _REPEATS),
    )


def _affordable_size(seconds_at: Callable[[int], float], least: int, usual: int) -> int:
    """Halves the usual batch until its pass is quick and fits. It tries small batches first."""
    sizes = [usual >> halvings for halvings in range(usual.bit_length())]
    size, seconds = least, seconds_at(least)
    while quick := [n for n in sizes if size < n and seconds * n <= _LONGEST_PASS_SEC * size]:
        try:
            size, seconds = quick[0], seconds_at(quick[0])
        except Exception as error:
            if not memory.is_exhausted(error):
                raise
            sizes = quick[1:]
    return size


def time_update(
    model: Model, period: int | None, larger_size: int, report: Callable[[str], object]
) -> UpdateTime:
    algorithm, gauge = Algorithm(model), model.gauge
    name, is_bundled = algorithm.source.name, algorithm.source.is_bundled
    window = periods.window_for(algorithm.values, is_bundled, period)
    # The plain pass has weights of its own, since an optimizer may put hooks on the model.
    plain_pass, twin = gauge.plain_pass(model.workload, algorithm.recipe), model.new_weights()

    def step(batch: Any) -> tuple[float, int]:
        keys = model.keys.for_step(algorithm.steps_taken)
        report(f"step {algorithm.steps_taken + 1} of at least {window.untimed + window.period}")
        return model.seconds_of(algorithm.step, batch, keys), algorithm.passes.take()

    def plain(batch: Any) -> tuple[float, int]:
        return model.seconds_of(plain_pass, twin, batch, model.rng), algorithm.passes.take()

    def turn(batch: Any) -> _Turn:
        (whole, examples), (alone, in_one_pass) = step(batch), plain(batch)
        return _Turn(whole, alone, examples / in_one_pass)

    batch, weights = model.engine.place(model.batches.cheapest()), model.new_weights()
    plain(batch)
    model.keys.for_step(0)
    before = gauge.held_bytes(weights[0])
    algorithm.start(weights)
    del weights
    for _ in range(window.untimed):
        step(batch)
    turns = _whole_periods(lambda: turn(batch), window.period, gauge.compilations, name)
    state_bytes = max(0, gauge.held_bytes(algorithm.weights[0]) - before)
    _require_sound(model, algorithm, turns)

    passes, unexplained = statistics.fmean(each.passes for each in turns), 0.0
    if not is_bundled:
        batch = model.batch(max(larger_size, model.batches.least_size))
        unexplained = _unexplained_passes(turns, [turn(batch) for _ in range(1 + _REPEATS)][1:])
    plains = [each.plain for each in turns]
    seconds = statistics.fmean(each.update - unexplained * each.plain for each in turns)
    return UpdateTime(
        batch_size=algorithm.batch_size,
        passes=passes + unexplained,
        passes_are_timed=bool(unexplained),
        seconds=max(0.0, seconds),
        error=2 * statistics.stdev(plains) * math.sqrt((passes + passes**2) / len(turns)),
        steps=len(turns),
        state_bytes=state_bytes,
    )


def _whole_periods(
    turn: Callable[[], _Turn], period: int, compilations: Callable[[], int], name: str
) -> list[_Turn]:
    turns: list[_Turn] = []
    restarts = 0
    while len(turns) < _REPEATS or (
        len(turns) < _ENOUGH_STEPS and sum(each.step for each in turns) < _ENOUGH_SEC
    ):
        before = compilations()
        turns += [turn() for _ in range(period)]
        if compilations() > before:
            turns, restarts = [], restarts + 1
        if restarts > _MOST_RESTARTS:
            raise InputError(
                f"{name} keeps compiling, so its steps cannot be timed. Compile once, and pass "
                "what changes, such as the step or the rate, as an array."
            )
    return turns[: periods.whole_periods([each.step for each in turns])]


def _require_sound(model: Model, algorithm: Algorithm, turns: list[_Turn]) -> None:
    name = algorithm.source.name
    if not any(each.passes for each in turns):
        raise InputError(
            f"{name} never calls workload.model_fn, so its passes cannot be told from its update. "
            "Call the model through that function."
        )
    if not model.engine.is_finite(algorithm.weights[0]):
        raise InputError(
            f"The weights of {name} became NaN or infinite, and such steps take another time than "
            "real ones. Lower its learning rate with --hparams."
        )


def _unexplained_passes(small: list[_Turn], large: list[_Turn]) -> float:
    """Work that grows with the batch is no update, as a product with the Hessian is not."""

    def growth(part: str) -> float:
        low, high = (statistics.median(getattr(each, part) for each in x) for x in (small, large))
        return high - low

    expected = statistics.median(each.step for each in large) - growth("update")
    is_telling = growth("plain") > statistics.median(each.plain for each in small)
    if is_telling and abs(growth("update")) > _TOLERANCE * expected:
        return growth("update") / growth("plain")
    return 0.0
