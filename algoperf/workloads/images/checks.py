"""Refuses overrides from which no batch can be built."""

import math
from collections.abc import Sequence
from typing import Any

from algoperf.definitions import Definition
from algoperf.workloads.model_settings import require_all


def check_data_settings(definition: Definition) -> None:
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
