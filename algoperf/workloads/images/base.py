"""What the image classifiers have in both frameworks: settings and parameter types."""

from collections.abc import Mapping, Sequence
from typing import Any

from algoperf import spec
from algoperf.definitions import Definition
from algoperf.errors import InputError
from algoperf.workloads.classification import Classification

_Type = spec.ParameterType
_ATTENTION_TYPES = {
    "query": _Type.ATTENTION_Q,
    "key": _Type.ATTENTION_K,
    "value": _Type.ATTENTION_V,
    "out": _Type.ATTENTION_OUT,
}


def setting(section: str, name: str, *default: Any) -> Any:
    """A read-only attribute that shows a field of the definition to submissions."""
    return property(lambda self: _frozen(getattr(self.definition[section], name, *default)))


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


class ImageClassification(Classification):
    crop_size = center_crop_size = setting("data", "crop_size")
    padding_size = setting("data", "padding_size")
    resize_size = setting("data", "resize_size")
    scale_ratio_range = setting("data", "scale_ratio_range")
    aspect_ratio_range = setting("data", "aspect_ratio_range")
    # The ResNet's. The benchmark shows them on the ViT too, where they do nothing.
    use_silu = setting("model", "use_silu", False)
    use_gelu = setting("model", "use_gelu", False)
    bn_init_scale = setting("model", "bn_init_scale", 0.0)
    # The ViT's.
    use_glu = setting("model", "use_glu")
    use_post_layer_norm = setting("model", "use_post_layer_norm")
    use_map = setting("model", "use_map")
    eval_num_workers = 0
    """Submissions may read or set it. Only --pytorch_eval_num_workers has an effect."""

    def __init__(self, definition: Definition) -> None:
        check_definition(definition)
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


def require_all(requirements: Mapping[str, bool]) -> None:
    for requirement, is_met in requirements.items():
        if not is_met:
            raise InputError(f"--config: {requirement}.")


def check_definition(definition: Definition) -> None:
    """Refuses overrides from which no model or batch can be built."""
    model, data = definition.model, definition.data
    requirements = {
        "model.classes must be above 0": model.classes > 0,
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
    if "stages" in model:
        requirements["model.stages must list numbers of blocks, as in [2, 2]"] = (
            all(type(blocks) is int and blocks > 0 for blocks in model.stages) and model.stages
        )
        requirements["model.use_silu and model.use_gelu exclude each other"] = not (
            model.use_silu and model.use_gelu
        )
    else:
        requirements["model.width must be at least 8, and a multiple of 4 and of model.heads"] = (
            model.heads > 0 and model.width >= 8 and model.width % 4 + model.width % model.heads == 0
        )
        requirements["data.crop_size must be a multiple of model.patch_size"] = (
            model.patch_size > 0 and data.crop_size % model.patch_size == 0
        )
    require_all(requirements)


def _are_numbers(values: Sequence[Any], count: int) -> bool:
    return len(values) == count and all(type(value) in (int, float) for value in values)
