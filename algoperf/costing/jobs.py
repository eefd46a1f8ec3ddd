"""What runs in a fresh process: one measurement within a limit of memory, or why it did not fit."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from algoperf.costing import memory
from algoperf.costing.subjects import Algorithm, Model
from algoperf.errors import InputError
from algoperf.harness.settings import RunSettings


class Shortage(NamedTuple):
    """A measurement ran out of the memory that it had."""

    room: int | None
    is_on_gpu: bool


class Needs(NamedTuple):
    """In bytes. Each is None if it could not be worked out."""

    weights: int | None = None
    state: int | None = None
    batch: int | None = None


def measure(
    settings: RunSettings, room: int | None, timer: Callable[..., Any], *arguments: Any
) -> Any:
    """Returns `timer(model, *arguments)`, or a `Shortage`."""
    model = Model(settings)
    if model.engine.device_count > 1:
        raise InputError(
            f"A cost is measured on one device, but there are {model.engine.device_count}. Show "
            "the process only one."
        )
    is_on_gpu = bool(model.engine.gpu_names)
    try:
        # CUDA maps far more than it uses, and a GPU that is full raises an error by itself.
        with model.engine.fair_conditions(), memory.limited_to(None if is_on_gpu else room):
            return timer(model, *arguments)
    except Exception as error:
        if not memory.is_exhausted(error):
            raise
    return Shortage(model.gauge.gpu_bytes() if is_on_gpu else room, is_on_gpu)


def needs_of_pass(settings: RunSettings, room: int | None, size: int | None) -> Needs:
    """The memory of a batch follows from how it grows between two small ones."""
    model, needs = Model(settings), Needs()
    gauge, least = model.gauge, model.batches.least_size
    with memory.limited_to(None if model.engine.gpu_names else room):
        with contextlib.suppress(Exception):  # Even those may not fit.
            weights = model.new_weights()
            one, two = (
                gauge.pass_bytes(model.workload, weights, model.batch(n), model.rng)
                for n in (2 * least, 4 * least)
            )
            needs = Needs(batch=max(0, two - one) * (size or least) // (2 * least))
        with contextlib.suppress(Exception):  # Not every model can be built without values.
            needs = needs._replace(weights=gauge.weight_bytes(model.workload, model.rng))
    return needs


def needs_of_update(settings: RunSettings, room: int | None) -> Needs:
    model = Model(settings)
    # Not every optimizer can take a step without values.
    with (
        memory.limited_to(None if model.engine.gpu_names else room),
        contextlib.suppress(Exception),
    ):
        start = Algorithm(model).start
        return Needs(state=model.gauge.state_bytes(model.workload, model.rng, start))
    return Needs()
