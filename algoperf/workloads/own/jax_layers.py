"""What Linen and nnx share: the types of their layers' parameters, and the names of modes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from algoperf.spec import ParameterType

_LINEAR = {"kernel": ParameterType.WEIGHT, "bias": ParameterType.BIAS}
# By the layer's class, and then by the name that the class gives to the parameter.
_TYPES = {
    ("Dense", "DenseGeneral", "Einsum", "Linear", "LinearGeneral"): _LINEAR,
    ("Conv", "ConvLocal", "ConvTranspose"): _LINEAR | {"kernel": ParameterType.CONV_WEIGHT},
    ("BatchNorm",): {
        "scale": ParameterType.BATCH_NORM_SCALE,
        "bias": ParameterType.BATCH_NORM_BIAS,
    },
    ("LayerNorm", "GroupNorm", "RMSNorm", "InstanceNorm"): {
        "scale": ParameterType.LAYER_NORM_SCALE,
        "bias": ParameterType.LAYER_NORM_BIAS,
    },
    ("Embed",): {"embedding": ParameterType.EMBEDDING},
}
# By the name that Flax's attention gives to each of its layers.
_ATTENTION = {
    "query": ParameterType.ATTENTION_Q,
    "key": ParameterType.ATTENTION_K,
    "value": ParameterType.ATTENTION_V,
    "out": ParameterType.ATTENTION_OUT,
}
_TRUE_IN_TRAINING = ("train", "training", "is_train", "is_training", "train_mode")
_TRUE_IN_EVALS = (
    *("deterministic", "use_running_average", "inference", "is_inference"),
    *("eval", "is_eval", "eval_mode", "test", "is_test"),
)


def mode_flags(train: bool) -> dict[str, Any]:
    return dict.fromkeys(_TRUE_IN_TRAINING, train) | dict.fromkeys(_TRUE_IN_EVALS, not train)


def is_flax(layer: object, *classes: str) -> bool:
    """Compares class names, since some versions of JAX can run Linen but cannot import nnx."""
    bases = (base for base in type(layer).__mro__ if base.__module__.startswith("flax."))
    return any(base.__name__ in classes for base in bases)


def parameter_type(name: str, layers: Mapping[str, Any]) -> ParameterType | None:
    path, _, leaf = name.rpartition("/")
    parent, _, layer_name = path.rpartition("/")
    layer: Any = layers.get(path)
    attention = "MultiHeadDotProductAttention", "MultiHeadAttention"
    if is_flax(layers.get(parent), *attention) and layer_name in _ATTENTION:
        return _ATTENTION[layer_name] if leaf == "kernel" else ParameterType.ATTENTION_BIAS
    # Joining heads is what several input axes are for, and the matrix's shape depends on it.
    is_general = is_flax(layer, "DenseGeneral", "LinearGeneral")
    if is_general and leaf == "kernel" and np.size(layer.axis) > 1:
        return ParameterType.ATTENTION_OUT
    return next((types.get(leaf) for kind, types in _TYPES.items() if is_flax(layer, *kind)), None)
