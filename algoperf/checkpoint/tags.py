"""The names under which checkpoints store classes and functions.

Most are stored by module and name. Our private classes are stored by a tag, so that we can move
and rename them. A tag, and the attribute names of a tagged class, are part of the format.
"""

from collections.abc import Callable
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type)

UNTAGGED = "algoperf:untagged"
"""The name of an untagged private class. Its objects can only be restored in place."""

_PUBLIC_MODULES = (
    *("algoperf.spec", "algoperf.profiler", "algoperf.pytorch_utils"),
    *("algoperf.random_utils", "algoperf.jax_sharding_utils"),
)
# Formats 1 and 2 named our classes by the module that they were in at the time.
_TAGS_OF_OLD_PATHS = {
    "algoperf.algorithms.jax_evaluation:EvalWeights": "algoperf:jax eval weights",
    "algoperf.algorithms.jax_fitting:SlowWeights": "algoperf:jax slow weights",
    "algoperf.algorithms.jax_training:State": "algoperf:jax trainer state",
    "algoperf.algorithms.jax_training:Trainer": "algoperf:jax trainer",
    "algoperf.algorithms.loss_scale:LossScale": "algoperf:loss scale",
    "algoperf.algorithms.parameters:ParameterInfo": "algoperf:parameter info",
    "algoperf.algorithms.pytorch_evaluation:EvalWeights": "algoperf:pytorch eval weights",
    "algoperf.algorithms.pytorch_rates:OtherRates": "algoperf:pytorch other rates",
    "algoperf.algorithms.pytorch_training:Trainer": "algoperf:pytorch trainer",
    "algoperf.algorithms.recipe:Recipe": "algoperf:recipe",
    "algoperf.harness.trial:Hyperparameters": "algoperf:hyperparameters",
    "algoperf.workloads.ogbg.batching:GraphsTuple": "algoperf:graphs",
    "algoperf.workloads.own.calls:Fields": "algoperf:batch fields",
}

CLASSES: dict[str, type] = {}
"""Maps tags to classes. A class is added when its module is imported."""


def stored_as(tag: str) -> Callable[[_Class], _Class]:
    """Tags a private class, so that a checkpoint can create its objects."""

    def register(cls: _Class) -> _Class:
        CLASSES[f"algoperf:{tag}"] = cls
        return cls

    return register


def name_of(definition: Any) -> str:
    """The stored name of a class or function."""
    module = getattr(definition, "__module__", None)
    if _is_private(str(module)):
        return next((tag for tag, cls in CLASSES.items() if cls is definition), UNTAGGED)
    return f"{module}:{getattr(definition, '__qualname__', None)}"


def replace_old_paths(node: Any) -> None:
    """Migrates a skeleton of format 1 or 2, in place."""
    if not isinstance(node, dict):
        return
    for key in node.keys() & {"class", "name"}:
        if _is_private(node[key].partition(":")[0]):
            node[key] = _TAGS_OF_OLD_PATHS.get(node[key], UNTAGGED)
    for part in (*node.get("parts", {}).values(), node.get("variables")):
        replace_old_paths(part)


def _is_private(module: str) -> bool:
    return module.startswith("algoperf.") and module not in _PUBLIC_MODULES
