"""Follows a forward pass, operation by operation, to see what each parameter does in it."""

import collections
import dataclasses
import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from algoperf.spec import Shape


class Operation(enum.Enum):
    PRODUCT = enum.auto()
    CONVOLUTION = enum.auto()
    LOOKUP = enum.auto()
    """Its first operand is the table."""
    ADDITION = enum.auto()
    CONCATENATION = enum.auto()
    SCALING = enum.auto()
    NORMALISATION = enum.auto()
    OTHER = enum.auto()


class Use(enum.Enum):
    PRODUCT = enum.auto()
    CONVOLUTION = enum.auto()
    TABLE = enum.auto()
    TOKEN = enum.auto()
    OFFSET = enum.auto()
    NORM_SCALE = enum.auto()
    NORM_OFFSET = enum.auto()


@dataclasses.dataclass(eq=False)
class _Layer:
    """One application of a weight matrix, a kernel or a table, with its bias."""

    parameters: set[str]
    fed_by: frozenset["_Layer"]


class Value(NamedTuple):
    """What is known of an array. The default is a constant."""

    is_activation: bool = False
    """Whether it depends on the batch."""
    is_learned: bool = False
    parameters: frozenset[str] = frozenset()
    """The parameters that it is computed from, unless it is an activation."""
    layers: frozenset[_Layer] = frozenset()
    """The layers that reach it through no other layer."""
    is_normalised: bool = False


INPUT = Value(is_activation=True)
Operand = tuple[Value, Shape]


class Modes(NamedTuple):
    """By layer: whether it behaved as in training."""

    dropouts: dict[str, bool]
    batch_norms: dict[str, bool]


class Trace(NamedTuple):
    """What one forward pass showed, in the same terms for both frameworks."""

    outputs: list[np.ndarray]
    """The leaves. Where the model was only traced, their values are made up."""
    rebuild: Callable[[Sequence[Any]], Any]
    """Makes what the model returned from such leaves."""
    values: list[Value]
    """What each leaf depends on."""
    uses: Mapping[str, set[Use]]
    modes: Modes


def parameter(*names: str) -> Value:
    return Value(is_learned=True, parameters=frozenset(names))


def merged(values: Sequence[Value]) -> Value:
    is_learned = any(value.is_learned for value in values)
    if activations := [value for value in values if value.is_activation]:
        layers = frozenset().union(*(value.layers for value in activations))
        is_normalised = any(value.is_normalised for value in activations)
        return Value(True, is_learned, layers=layers, is_normalised=is_normalised)
    return Value(False, is_learned, frozenset().union(*(value.parameters for value in values)))


def output_parameters(outputs: Sequence[Value]) -> set[str]:
    """The parameters of the last layers: those that reach an output and feed no later layer."""
    last = merged(outputs).layers
    hidden: set[_Layer] = set()
    pending = set(last)
    while pending:
        earlier = pending.pop().fed_by - hidden
        hidden |= earlier
        pending |= earlier
    return {name for layer in last - hidden for name in layer.parameters}


class Dataflow:
    def __init__(self) -> None:
        self.uses: dict[str, set[Use]] = collections.defaultdict(set)
        self._layers: dict[tuple[frozenset[str], frozenset[_Layer]], _Layer] = {}

    def apply(self, operation: Operation, operands: Sequence[Operand]) -> Value:
        result = merged([value for value, _ in operands])
        weights = [(value, shape) for value, shape in operands if value.parameters]
        names = {name for value, _ in weights for name in value.parameters}
        if operation is Operation.SCALING and _is_spelt_out_product(operands):
            operation = Operation.PRODUCT
        match operation:
            case Operation.PRODUCT | Operation.CONVOLUTION if weights:
                rank = max(len(shape) for _, shape in weights)
                for value, shape in weights:
                    use = Use[operation.name] if len(shape) == rank else Use.OFFSET
                    self._note(value.parameters, use)
                return self._through_layer(result, names)
            case Operation.LOOKUP if result.is_activation and operands[0][0].parameters:
                if len(names) == 1:
                    self._note(names, Use.TABLE)
                return self._through_layer(result, names)
            case Operation.ADDITION if result.is_normalised:
                self._note(names, Use.NORM_OFFSET)
            case Operation.ADDITION if result.is_activation:
                self._note(names, Use.OFFSET)
                for layer in result.layers:
                    layer.parameters |= names
            case Operation.CONCATENATION if result.is_activation:
                self._note(names, Use.TOKEN)
            case Operation.SCALING if result.is_normalised:
                self._note(names, Use.NORM_SCALE)
            case Operation.NORMALISATION if result.is_activation:
                for (value, _), use in zip(
                    weights, (Use.NORM_SCALE, Use.NORM_OFFSET), strict=False
                ):
                    self._note(value.parameters, use)
                return result._replace(is_normalised=True)
        return result

    def _note(self, names: Iterable[str], use: Use) -> None:
        for name in names:
            self.uses[name].add(use)

    def _through_layer(self, result: Value, names: set[str]) -> Value:
        if not result.is_activation:
            return result
        # A hidden layer that is computed again for a skip path is still that hidden layer.
        key = frozenset(names), result.layers
        layer = self._layers.setdefault(key, _Layer(names, result.layers))
        return Value(True, True, layers=frozenset([layer]))


def _is_spelt_out_product(operands: Sequence[Operand]) -> bool:
    """As in `(x[:, None] * weight).sum(-1)`: the weight shares one axis, and brings another."""
    activations = [shape for value, shape in operands if value.is_activation]
    weights = [shape for value, shape in operands if value.parameters]
    if not (activations and weights):
        return False
    axes = zip(reversed(activations[0]), reversed(weights[0]), strict=False)
    return {size > 1 for size, of_weight in axes if of_weight > 1} == {True, False}
