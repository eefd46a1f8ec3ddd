"""What an optimizer may want to know about a parameter, in the same terms for both frameworks."""

import dataclasses
import math
from typing import Any

from algoperf.spec import ParameterType, Shape, ShapeTuple, Workload

_ELEMENTWISE = ("BIAS", "SCALE")


@dataclasses.dataclass(frozen=True)
class ParameterInfo:
    name: str
    """Dotted in PyTorch; the path, joined by slashes, in JAX."""
    type: ParameterType
    shape: Shape
    is_output: bool
    matrix_shape: tuple[int, int] | None
    """What to reshape it to, to get the layer's linear map. None for biases, scales and vectors."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_embedding(self) -> bool:
        # The benchmark types Criteo's tables as WEIGHT in PyTorch.
        return self.type is ParameterType.EMBEDDING or "embedding" in self.name.lower()


def of_pytorch(workload: Workload, model: Any) -> dict[Any, ParameterInfo]:
    return {
        param: describe(
            name,
            workload.model_params_types[name],
            tuple(param.shape),
            workload.is_output_params(name),
            outputs_first=True,
        )
        for name, param in model.named_parameters()
    }


def of_jax(workload: Workload) -> Any:
    """A tree of the parameters' form."""
    import jax

    def of_leaf(path: Any, shape: ShapeTuple, kind: ParameterType) -> ParameterInfo:
        keys = [entry.key for entry in path]
        is_output = workload.is_output_params(keys[0])
        return describe("/".join(keys), kind, shape.shape_tuple, is_output, outputs_first=False)

    return jax.tree.map_with_path(of_leaf, workload.param_shapes, workload.model_params_types)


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
