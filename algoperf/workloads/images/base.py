"""What the image classifiers have in both frameworks: checked settings and parameter types."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from algoperf.definitions import Definition
from algoperf.spec import ParameterType
from algoperf.workloads.classification import Classification
from algoperf.workloads.model_settings import require_all
from algoperf.workloads.parameter_types import SPLIT_ATTENTION


def _data_setting(name: str) -> Any:
    return property(lambda workload: _frozen(getattr(workload.definition.data, name)))


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


class ImageClassification(Classification):
    weight_types: ClassVar = {
        "bn*": ParameterType.BATCH_NORM_SCALE,
        "batchnorm*": ParameterType.BATCH_NORM_SCALE,
        "*norm*": ParameterType.LAYER_NORM_SCALE,
        "conv*": ParameterType.CONV_WEIGHT,
        **SPLIT_ATTENTION,
    }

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


def check_data_settings(definition: Definition) -> None:
    """Refuses overrides from which no batch can be built."""
    data = definition.data
    requirements = {
        "data.crop_size must be above 0": data.crop_size > 0,
        "train_mean must be three numbers": _are_numbers(definition.train_mean, 3),
        "train_stddev must be three numbers above 0": (
            _are_numbers(definition.train_stddev, 3) and min(definition.train_stddev) > 0
        ),
    }
    if "resize_size" in data:
        requirements["data.resize_size must be at least data.crop_size"] = (
            data.resize_size >= data.crop_size
        )
        for name in ("scale_ratio_range", "aspect_ratio_range"):
            requirements[f"data.{name} must be [low, high], both above 0"] = (
                _are_numbers(data[name], 2) and 0 < data[name][0] <= data[name][1]
            )
    require_all(requirements)


def _are_numbers(values: Sequence[Any], count: int) -> bool:
    return len(values) == count and all(
        type(value) in (int, float) and math.isfinite(value) for value in values
    )
