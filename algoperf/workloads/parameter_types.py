"""Gives a parameter its `ParameterType` by the names of its layers, as the benchmark does."""

import fnmatch
from collections.abc import Mapping, Sequence

from algoperf.spec import ParameterType

SPLIT_ATTENTION = {
    "query": ParameterType.ATTENTION_Q,
    "key": ParameterType.ATTENTION_K,
    "value": ParameterType.ATTENTION_V,
    "out": ParameterType.ATTENTION_OUT,
}
ATTENTION = SPLIT_ATTENTION | {
    "in_proj": ParameterType.ATTENTION_QKV,
    "kv_proj": ParameterType.ATTENTION_KV,
    "q_proj": ParameterType.ATTENTION_Q,
    "out_proj": ParameterType.ATTENTION_OUT,
}
_BIAS_TYPES = {
    ParameterType.BATCH_NORM_SCALE: ParameterType.BATCH_NORM_BIAS,
    ParameterType.LAYER_NORM_SCALE: ParameterType.LAYER_NORM_BIAS,
    **dict.fromkeys(ATTENTION.values(), ParameterType.ATTENTION_BIAS),
}


def type_by_layer(path: Sequence[str], weight_types: Mapping[str, ParameterType]) -> ParameterType:
    """The innermost name that matches a pattern, in lower case, decides; then the first pattern."""
    matches = (
        kind
        for name in reversed(path)
        for pattern, kind in weight_types.items()
        if fnmatch.fnmatchcase(name.lower(), pattern)
    )
    kind = next(matches, ParameterType.WEIGHT)
    return _BIAS_TYPES.get(kind, ParameterType.BIAS) if path[-1].startswith("bias") else kind
