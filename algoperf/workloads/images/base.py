"""What the image classifiers have in both frameworks: settings and parameter types."""

from collections.abc import Sequence
from typing import Any

from algoperf import spec
from algoperf.definitions import Definition
from algoperf.workloads.classification import Classification
from algoperf.workloads.images.checks import check_data_settings

_Type = spec.ParameterType
_ATTENTION_TYPES = {
    "query": _Type.ATTENTION_Q,
    "key": _Type.ATTENTION_K,
    "value": _Type.ATTENTION_V,
    "out": _Type.ATTENTION_OUT,
}


def _data_setting(name: str) -> Any:
    return property(lambda workload: _frozen(getattr(workload.definition.data, name)))


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


class ImageClassification(Classification):
    crop_size = center_crop_size = _data_setting("crop_size")
    padding_size = _data_setting("padding_size")
    resize_size = _data_setting("resize_size")
    scale_ratio_range = _data_setting("scale_ratio_range")
    aspect_ratio_range = _data_setting("aspect_ratio_range")
    eval_num_workers = 0
    """Submissions may read or set it. Only --pytorch_eval_num_workers has an effect."""

    def __init__(self, definition: Definition) -> None:
        check_data_settings(definition)
        super().__init__(definition)

    def _fact(self, name: str) -> Any:
        return _frozen(super()._fact(name))

    def parameter_type(self, path: Sequence[str]) -> spec.ParameterType:
        layer, is_bias = path[-2].lower(), path[-1] == "bias"
        if layer.startswith(("bn", "batchnorm")):
            return _Type.BATCH_NORM_BIAS if is_bias else _Type.BATCH_NORM_SCALE
        if "norm" in layer:
            return _Type.LAYER_NORM_BIAS if is_bias else _Type.LAYER_NORM_SCALE
        if layer in _ATTENTION_TYPES:
            return _Type.ATTENTION_BIAS if is_bias else _ATTENTION_TYPES[layer]
        if is_bias:
            return _Type.BIAS
        return _Type.CONV_WEIGHT if layer.startswith("conv") else _Type.WEIGHT
