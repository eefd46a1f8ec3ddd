"""A model's outputs for one batch, on the host, where examples can be picked or made up."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from algoperf.spec import Shape
from algoperf.workloads.own.dataflow import Trace


@dataclasses.dataclass(frozen=True)
class Outputs:
    arrays: list[np.ndarray]
    examples: int
    batch_axes: list[list[int]]
    """For each array, the axes that grow with the batch."""
    are_learned: list[bool]
    """Whether each array depends on parameters. The others pass on inputs, such as a mask."""
    rebuild: Callable[[Sequence[Any]], Any]

    @classmethod
    def of(cls, trace: Trace, examples: int, smaller: Trace | None) -> Self:
        """A trace of a `smaller` batch shows the batch axes. Without one, it is the first axis."""
        if smaller:
            pairs = zip(trace.outputs, smaller.outputs, strict=True)
            axes = [np.flatnonzero(np.not_equal(a.shape, b.shape)).tolist() for a, b in pairs]
        else:
            axes = [[0] if array.ndim else [] for array in trace.outputs]
        # A kernel outside the framework can hide the way from the parameters to the outputs.
        is_hidden = not any(value.is_learned for value in trace.values)
        are_learned = [value.is_learned or is_hidden for value in trace.values]
        return cls(trace.outputs, examples, axes, are_learned, trace.rebuild)

    @property
    def tree(self) -> Any:
        return self.rebuild(self.arrays)

    @property
    def shapes(self) -> list[Shape]:
        return [array.shape for array in self.arrays]

    def holding(self, arrays: Sequence[np.ndarray], examples: int) -> Self:
        return dataclasses.replace(self, arrays=list(arrays), examples=examples)

    def rows(self, rows: Sequence[int]) -> Self:
        def picked(array: np.ndarray, axes: list[int]) -> np.ndarray:
            for axis in axes:
                # An axis may hold all tokens of all examples.
                places = np.arange(array.shape[axis]).reshape(self.examples, -1)
                array = array.take(places[list(rows)].ravel(), axis)
            return array

        return self.holding(list(map(picked, self.arrays, self.batch_axes)), len(rows))

    def redrawn(self, draw: Callable[[Shape], Any]) -> Self:
        """What the model might give with other weights."""
        arrays = [
            np.asarray(draw(array.shape), array.dtype) if is_learned and is_float(array) else array
            for array, is_learned in zip(self.arrays, self.are_learned, strict=True)
        ]
        return self.holding(arrays, self.examples)


def is_float(array: np.ndarray) -> bool:
    return array.dtype.kind not in "biu"
