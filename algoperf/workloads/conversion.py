"""Carries a model's weights from one framework to the other."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from algoperf import spec
from algoperf.definitions import Definition
from algoperf.errors import InputError
from algoperf.workloads import weight_links
from algoperf.workloads.base import DefinedWorkload

Arrays = dict[str, np.ndarray]


def weights_to_jax(workload: spec.Workload, state_dict: Mapping[str, Any]) -> spec.ModelInitState:
    """JAX's `(params, model_state)`, in NumPy, for the `state_dict()` of a PyTorch model.

    `workload` says which model it is, and may be of either framework.
    """
    arrays = {
        name.removeprefix("module."): value.numpy(force=True) if hasattr(value, "numpy") else value
        for name, value in state_dict.items()
        if not name.endswith("num_batches_tracked")
    }
    return nest(jax_arrays(_definition(workload), arrays))


def weights_to_pytorch(
    workload: spec.Workload,
    params: spec.ParameterContainer,
    model_state: spec.ModelAuxiliaryState = None,
) -> dict[str, spec.Tensor]:
    """What a PyTorch model's `load_state_dict` takes, for a JAX model's weights."""
    import torch

    arrays = pytorch_arrays(_definition(workload), flatten(params, model_state))
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def jax_arrays(definition: Definition, arrays: Arrays) -> Arrays:
    links = weight_links(definition)
    return _carry(definition, arrays, [(link.pytorch, link.jax, link.to_jax) for link in links])


def pytorch_arrays(definition: Definition, arrays: Arrays) -> Arrays:
    links = weight_links(definition)
    return _carry(definition, arrays, [(link.jax, link.pytorch, link.to_pytorch) for link in links])


def flatten(params: spec.ParameterContainer, model_state: spec.ModelAuxiliaryState) -> Arrays:
    """JAX's trees by path, the collection first."""
    return {
        path: np.asarray(leaf) for path, leaf in leaves({"params": params, **(model_state or {})})
    }


def leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}/")
        else:
            yield prefix + key, value


def nest(arrays: Arrays) -> spec.ModelInitState:
    tree: dict[str, Any] = {}
    for path, array in arrays.items():
        *parents, name = path.split("/")
        branch = tree
        for key in parents:
            branch = branch.setdefault(key, {})
        branch[name] = array
    return tree.pop("params"), tree or None


def _carry(definition: Definition, arrays: Arrays, routes: list[Any]) -> Arrays:
    expected = {name for sources, _, _ in routes for name in sources}
    for problem, names in (("lack", expected - set(arrays)), ("have", set(arrays) - expected)):
        if names:
            raise InputError(
                f"These weights {problem} {min(names)}, so they are not those of {definition.name} "
                f"at {definition.scale} scale. Load the workload as it was when they were made."
            )
    return {
        name: np.array(array, order="C")
        for sources, names, convert in routes
        for name, array in zip(names, convert(*map(arrays.get, sources)), strict=True)
    }


def _definition(workload: spec.Workload) -> Definition:
    if not isinstance(workload, DefinedWorkload):
        raise TypeError(f"Pass what algoperf.load_workload returns, not {workload!r}")
    return workload.definition
