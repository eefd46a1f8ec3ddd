"""What the harness needs from a framework."""

import abc
import contextlib
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from absl import logging

from algoperf import spec
from algoperf.errors import REFUSALS

_T = TypeVar("_T")


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Applies `function` throughout nested dicts, lists and (named) tuples. None stays None."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        items = [map_leaves(function, value) for value in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return None if tree is None else function(tree)


def silence_info_logs() -> None:
    logging.get_absl_logger().setLevel("WARNING")


class Engine(abc.ABC):
    """Methods that are marked as collective must be called by every rank, in the same order."""

    name: str
    """The value of --engine, with `auto` resolved."""
    rank: int
    world_size: int
    device_count: int
    """The number of devices in all processes. A global batch is split evenly among them."""
    gpu_names: list[str]
    """The names of the GPUs that this process trains on."""
    precision: str
    version: str
    can_compile = False
    """Whether `compile` does anything."""
    can_place_ahead = True
    """Whether `place` may be called for later steps' batches."""
    backend: str
    """The kind of arrays that the engine computes on: pytorch, jax or xla."""
    stateless_types: tuple[type, ...]
    """Framework objects that a checkpoint need not hold, because they never change."""

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def local_device_count(self) -> int:
        return self.device_count // self.world_size

    def stage(self, batch: Any) -> Any:
        """Prepares a batch for `place`. It may run in a data loader's thread."""
        return batch

    @abc.abstractmethod
    def place(self, batch: Any) -> Any:
        """Puts this process's share of a NumPy batch on its devices, for the submission."""

    @abc.abstractmethod
    def to_host(self, outputs: Any) -> Any:
        """This process's rows of per-example outputs, in NumPy."""

    @abc.abstractmethod
    def keys(self, bits: np.ndarray) -> list[spec.RandomState]:
        """A random key from each row of an (n, 2) uint32 array."""

    @abc.abstractmethod
    def wait(self) -> None:
        """Returns when the devices have done all the work that this process has queued."""

    @abc.abstractmethod
    def is_finite(self, params: spec.ParameterContainer) -> bool: ...

    @abc.abstractmethod
    def maximum(self, values: Sequence[float]) -> list[float]:
        """Collective. The largest of each value over the ranks, in float64."""

    @abc.abstractmethod
    def gather(self, value: _T) -> list[_T]:
        """Collective. Every rank's picklable value, in rank order."""

    def to_main(self, content: bytes, source: int) -> bytes:
        """Collective. The main rank gets the content of that other rank; the rest may get none."""
        return self.gather(content)[source]

    @abc.abstractmethod
    def all_ranks_failed(self) -> bool:
        """Whether the other ranks raised an exception too, so that all can go on together."""

    @abc.abstractmethod
    def release(self) -> None:
        """Drops compiled code and cached memory, so that no trial inherits them."""

    @abc.abstractmethod
    def in_half_precision(self, model_fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> _T:
        """Calls the model with 16-bit products where those are safe. Its outputs are float32."""

    def when_computed(self, outputs: Any, action: Callable[[], None]) -> None:
        """Calls `action` each time that the code which gave these outputs runs."""
        action()

    def global_rows(self, rows: int) -> int:
        """The global batch size, given the number of rows that the model sees in this process."""
        return rows * self.world_size

    def unwrap(self, params: spec.ParameterContainer) -> spec.ParameterContainer:
        """The model without its data-parallel wrapper, if it has one."""
        return params

    def wrapper_state(self, params: spec.ParameterContainer) -> dict[str, Any]:
        return {}

    def set_wrapper_state(  # noqa: B027
        self, params: spec.ParameterContainer, state: dict[str, Any]
    ) -> None:
        """Restores the wrapper's state. It may be empty, or from another kind of wrapper."""

    def compile(self, params: spec.ParameterContainer) -> None:  # noqa: B027
        """Compiles the model in place."""

    def compiled(self, function: Callable[..., _T]) -> Callable[..., _T]:
        return function

    def fair_conditions(self) -> contextlib.AbstractContextManager[Any]:
        """A context for one trial. It keeps effects other than the algorithm's off the clock."""
        return contextlib.nullcontext()

    def trace(self, folder: Path) -> contextlib.AbstractContextManager[Any]:
        logging.warning("--capture_jax_trace does nothing in this framework.")
        return contextlib.nullcontext()

    def seed(self, seed: int) -> None:
        """Seeds the global generators, alike on all ranks."""
        random.seed(seed)
        np.random.seed([seed >> 32, seed & 0xFFFFFFFF])

    def seed_dropout(self, seed: int) -> None:  # noqa: B027
        """Seeds the global generator that models draw from, if there is one."""

    def random_state(self) -> dict[str, Any]:
        version, words, gauss = random.getstate()
        return {"python": (version, np.array(words), gauss), "numpy": np.random.get_state()}

    def set_random_state(self, state: dict[str, Any]) -> None:
        version, words, gauss = state["python"]
        random.setstate((version, tuple(words.tolist()), gauss))
        np.random.set_state(state["numpy"])

    def on_main(self, action: Callable[[], _T]) -> _T:
        """Collective. Runs `action` on the main rank; all ranks get its result, or its refusal."""
        outcome: Any = None
        if self.is_main:
            try:
                outcome = action()
            except REFUSALS as error:
                outcome = error
        outcome = self.gather(outcome)[0]
        if isinstance(outcome, REFUSALS):
            raise outcome
        return outcome
