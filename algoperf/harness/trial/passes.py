"""Counts the examples that go through the model, so that a step with two passes costs two."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from algoperf.algorithms.wrapped import is_graph
from algoperf.engines.base import Engine, map_leaves
from algoperf.workloads.base import DefinedWorkload


class PassCounter:
    def __init__(self, engine: Engine, batch_size: int) -> None:
        self._engine, self._batch_size = engine, batch_size
        self._counts: list[int] = []  # Devices report from threads of their own.
        self._is_evaluating = False

    def watch(self, workload: DefinedWorkload) -> None:
        plain = workload.model_fn

        @functools.wraps(plain)
        def model_fn(*args: Any, **kwargs: Any) -> Any:
            outputs = plain(*args, **kwargs)
            if not self._is_evaluating:
                batch = args[1] if args[1:] else kwargs["augmented_and_preprocessed_input_batch"]
                count = functools.partial(self._counts.append, self._examples_in(batch["inputs"]))
                self._engine.when_computed(outputs[0], count)
            return outputs

        workload.model_fn = model_fn  # type: ignore[method-assign]

    def take(self) -> int:
        """The examples since the last call. The devices must have done their work."""
        total = sum(self._counts)
        self._counts.clear()
        return total

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        self._is_evaluating = True
        try:
            yield
        finally:
            self._is_evaluating = False

    def _examples_in(self, inputs: Any) -> int:
        if is_graph(inputs):  # A graph's rows are nodes and padding, and it is never split.
            return self._batch_size
        arrays: list[Any] = []
        map_leaves(arrays.append, inputs)
        return self._engine.global_rows(len(arrays[0]))
