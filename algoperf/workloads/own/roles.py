"""The type and the role of each parameter of a user's model."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from algoperf.definitions import Definition
from algoperf.errors import InputError, suggest
from algoperf.flag_fields import split_names
from algoperf.spec import ParameterType, Shape
from algoperf.workloads.base import Role
from algoperf.workloads.own import dataflow
from algoperf.workloads.own.dataflow import Trace, Use

_LINEAR_MAPS = {Use.PRODUCT, Use.CONVOLUTION}
_MOST_NAMES_SHOWN = 12


class Parameter(NamedTuple):
    names: list[str]
    """A tied parameter has several names. The framework knows it by the first."""
    shape: Shape
    type: ParameterType | None
    """What its layer's class says, if that is one of the framework's."""

    def is_under(self, layer: str) -> bool:
        prefix = f"{_dotted(layer)}."
        return any(f"{_dotted(name)}.".startswith(prefix) for name in self.names)


class Roles:
    def __init__(self, parameters: list[Parameter], trace: Trace, definition: Definition) -> None:
        self.parameters = {param.names[0]: param for param in parameters}
        self.types: dict[str, ParameterType] = {}
        self.roles: dict[str, Role] = {}
        outputs = dataflow.output_parameters(trace.values)
        if definition.output_layer:
            outputs = self._named(definition, "output_layer")
        elif not outputs and any(uses & _LINEAR_MAPS for uses in trace.uses.values()):
            raise InputError(
                f"No layer of {definition.name}'s model could be followed from its inputs to its "
                "outputs. Name the output_layer in the definition."
            )
        tables = self._named(definition, "embeddings") if "embeddings" in definition else None
        for name, param in self.parameters.items():
            uses = trace.uses.get(name, set())
            kind = _type(param, uses)
            if tables is not None and name in tables and len(param.shape) >= 2:
                kind = ParameterType.EMBEDDING
            elif tables is not None and kind is ParameterType.EMBEDDING:
                kind = ParameterType.WEIGHT
            is_embedding = kind is ParameterType.EMBEDDING
            is_vector = param.type is None and not is_embedding and _long_axes(param.shape) < 2
            self.types[name] = kind
            self.roles[name] = Role(name in outputs, is_embedding, is_vector)

    def _named(self, definition: Definition, field: str) -> set[str]:
        found = set()
        for layer in split_names(definition[field]):
            if not (names := self._under(layer)):
                raise InputError(
                    f"The {field} of {definition.name} names {layer!r}, which is no layer or "
                    f"parameter of its model. {suggest(layer, self._layers())}"
                )
            found.update(names)
        return found

    def _under(self, layer: str) -> list[str]:
        return [name for name, param in self.parameters.items() if param.is_under(layer)]

    def _layers(self) -> set[str]:
        names = (_dotted(name) for param in self.parameters.values() for name in param.names)
        return {name.rpartition(".")[0] or name for name in names}

    def is_output(self, key: str) -> bool:
        """Whether the key names an output parameter, or a module whose layers are all outputs."""
        is_output = {name: self.roles[name].is_output for name in self._under(key)}
        matrices = (name for name in is_output if self._is_matrix(name))
        return any(is_output.values()) and all(map(is_output.get, matrices))

    def _is_matrix(self, name: str) -> bool:
        is_elementwise = self.types[name].name.endswith(("BIAS", "SCALE"))
        has_axes = len(self.parameters[name].shape) >= 2
        return has_axes and not (is_elementwise or self.roles[name].is_vector)

    def split(self) -> Mapping[str, list[str]]:
        """A tied parameter is both in the output layer and among the embeddings."""
        outputs = [name for name, role in self.roles.items() if role.is_output]
        tables = [name for name, role in self.roles.items() if role.is_embedding]
        rest = [name for name in self.roles if name not in {*outputs, *tables}]
        return {
            "Output layer": outputs,
            "Embeddings": tables,
            "Hidden matrices": [name for name in rest if self._is_matrix(name)],
            "Other parameters": [name for name in rest if not self._is_matrix(name)],
        }


def listed(names: Iterable[str]) -> str:
    shown = [name or "the model itself" for name in names]
    if (more := len(shown) - _MOST_NAMES_SHOWN) > 0:
        return f"{', '.join(shown[:_MOST_NAMES_SHOWN])} and {more} more"
    return ", ".join(shown) or "none"


def _type(parameter: Parameter, uses: set[Use]) -> ParameterType:
    has_rows = _long_axes(parameter.shape) >= 2
    if Use.TABLE in uses and len(parameter.shape) == 2:
        return ParameterType.EMBEDDING
    if parameter.type:
        return parameter.type
    if Use.CONVOLUTION in uses:
        return ParameterType.CONV_WEIGHT
    if Use.PRODUCT in uses:
        return ParameterType.WEIGHT
    if Use.NORM_SCALE in uses:
        return ParameterType.LAYER_NORM_SCALE
    # These are class tokens, and tables of positions.
    if Use.TOKEN in uses or (has_rows and uses & {Use.OFFSET, Use.NORM_OFFSET}):
        return ParameterType.EMBEDDING
    if Use.NORM_OFFSET in uses:
        return ParameterType.LAYER_NORM_BIAS
    return ParameterType.BIAS if Use.OFFSET in uses else ParameterType.WEIGHT


def _long_axes(shape: Shape) -> int:
    return sum(size > 1 for size in shape)


def _dotted(name: str) -> str:
    return name.replace("/", ".")
