"""What one forward pass of a user's model showed, in the same terms for both frameworks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from algoperf.workloads.own.dataflow import Use, Value


class Trace(NamedTuple):
    outputs: list[np.ndarray]
    """The leaves. Where the model was only traced, their values are made up."""
    rebuild: Callable[[Sequence[Any]], Any]
    """Makes what the model returned from such leaves."""
    values: list[Value]
    """What each leaf depends on."""
    uses: Mapping[str, set[Use]]
    dropouts: Mapping[str, bool]
    """By layer: whether it dropped anything."""
    batch_norms: Mapping[str, bool]
    """By layer: whether it used the batch's own statistics."""
