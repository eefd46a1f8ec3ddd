"""What an optimizer may want to know about a parameter, in the same terms for both frameworks."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any, cast

from algoperf.checkpoint.tags import stored_as
from algoperf.spec import ParameterType, Shape, ShapeTuple, Workload

if TYPE_CHECKING:
    from algoperf.workloads.base import DefinedWorkload

_ELEMENTWISE = ("BIAS", "SCALE")


@stored_as("parameter info")
@dataclasses.dataclass(frozen=True)
class ParameterInfo:
    name: str
    """Dotted in PyTorch; the path, joined by slashes, in JAX."""
    type: ParameterType
    shape: Shape
    is_output: bool
    matrix_shape: tuple[int, int] | None
    """The shape of the layer's linear map, or None for biases, scales and vectors."""
    is_embedding: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_hidden_matrix(self) -> bool:
        """Whether it is one of those that Muon is meant for."""
        return self.matrix_shape is not None and not (self.is_embedding or self.is_output)


def of_pytorch(workload: Workload, model: Any) -> dict[Any, ParameterInfo]:
    types = workload.model_params_types
    return {
        param: _in_its_role(workload, name, types[name], tuple(param.shape), outputs_first=True)
        for name, param in model.named_parameters()
    }


def of_jax(workload: Workload) -> Any:
    """A tree with the structure of the parameters, and a `ParameterInfo` at each leaf."""
    import jax

    def of_leaf(path: Any, shape: ShapeTuple, kind: ParameterType) -> ParameterInfo:
        name = "/".join(entry.key for entry in path)
        return _in_its_role(workload, name, kind, shape.shape_tuple, outputs_first=False)

    return jax.tree.map_with_path(of_leaf, workload.param_shapes, workload.model_params_types)


def _in_its_role(
    workload: Workload, name: str, kind: ParameterType, shape: Shape, outputs_first: bool
) -> ParameterInfo:
    role = cast("DefinedWorkload", workload).parameter_role(name, kind)
    info = describe(name, kind, shape, role.is_output, outputs_first)
    matrix_shape = None if role.is_vector else info.matrix_shape
    return dataclasses.replace(info, is_embedding=role.is_embedding, matrix_shape=matrix_shape)


def describe(
    name: str, kind: ParameterType, shape: Shape, is_output: bool, outputs_first: bool
) -> ParameterInfo:
    matrix_shape = None
    if len(shape) >= 2 and not kind.name.endswith(_ELEMENTWISE):
        # JAX's attention inputs are (features, heads, width); its other kernels end in the outputs.
        ends_in_outputs = kind in (ParameterType.CONV_WEIGHT, ParameterType.ATTENTION_OUT)
        split = -1 if ends_in_outputs and not outputs_first else 1
        matrix_shape = math.prod(shape[:split]), math.prod(shape[split:])
    return ParameterInfo(name, kind, shape, is_output, matrix_shape)
