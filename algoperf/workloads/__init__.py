"""The code behind the definitions: models, losses, batches and metrics.

A definition's `code` names a package here, which is all that makes a workload known. It holds:

    __init__.py           exports `DATASETS` (from `algoperf.datasets`), `Data` and `weight_links`
    data.py               `Data`, which makes NumPy batches for both frameworks
    pytorch_workload.py   `Workload`, the model and the loss in PyTorch
    jax_workload.py       `Workload`, the same in JAX
    weights.py            `weight_links`, which says which PyTorch weights are which JAX weights
    conformance.py        `TRAITS`, for the conformance checks
    figures/              numbers measured on the benchmark's own code, if that has the workload

A `Workload` has a `model_class` (or `build_model`), an `output_layer` and a `loss_fn`. In JAX, it
also has `blank_inputs`. `DefinedWorkload` in `base.py` lists what else it may override.

The packages `images`, `imagenet`, `language` and `librispeech` hold what several workloads share.
"""

import importlib
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from algoperf import engines, spec
from algoperf.data.store import Dataset, Locations, Prepared, open_prepared
from algoperf.definitions import Definition, load_definition, workload_names
from algoperf.errors import InputError, require_choice
from algoperf.rules import DEFAULT_RULES, SCALES
from algoperf.workloads.base import DefinedWorkload, WorkloadData
from algoperf.workloads.links import Link
from algoperf.workloads.traits import Traits


def load_workload(
    name: str,
    framework: str,
    scale: str = "full",
    rules: str = DEFAULT_RULES,
    overrides: Mapping[str, Any] | None = None,
) -> spec.Workload:
    """A workload, without touching its data. `overrides` maps dotted field names to values."""
    return build_workload(load_definition(name, scale, rules, overrides, framework), framework)


def build_workload(definition: Definition, framework: str) -> DefinedWorkload:
    require_framework(definition, framework)
    return _code(definition, f".{framework}_workload").Workload(definition)


def require_framework(definition: Definition, framework: str) -> None:
    if (only := definition.get("framework", framework)) != framework:
        raise InputError(f"{definition.name} is written in {only}. Use --framework={only}.")
    engines.select_framework(framework)


def dataset_of(definition: Definition) -> Dataset:
    datasets, name = _code(definition).DATASETS, definition.data.get("set", definition.scale)
    require_choice("data.set", name, datasets)
    return datasets[name]


def all_datasets(scales: Sequence[str]) -> list[Dataset]:
    """Lists each data set once, though several workloads may share it."""
    definitions = (load_definition(name, scale) for name in workload_names() for scale in scales)
    used = [dataset_of(definition) for definition in definitions]
    return list(dict.fromkeys(dataset for main in used for dataset in (main, *main.related)))


def selectable_datasets() -> list[Dataset]:
    """Lists the data sets in use, and the further ones that a definition may name as `data.set`."""
    codes = (_code(load_definition(name)) for name in workload_names())
    declared = (dataset for code in codes for dataset in code.DATASETS.values())
    datasets = dict.fromkeys([*all_datasets(SCALES), *declared])
    return sorted(datasets, key=lambda dataset: dataset.name)


def find_data(definition: Definition, locations: Locations) -> Prepared:
    if "source" in definition:
        return _code(definition).find_data(definition)
    dataset = dataset_of(definition)
    prepared = open_prepared(dataset, locations.data_dir)
    return dataset.add_companions(prepared, locations) if dataset.add_companions else prepared


def open_data(definition: Definition, prepared: Prepared) -> WorkloadData:
    return _code(definition).Data(definition, prepared)


def weight_links(definition: Definition) -> list[Link]:
    if "source" in definition:
        raise InputError(f"{definition.name} exists in one framework only.")
    return list(_code(definition).weight_links(definition))


def traits_of(definition: Definition) -> Traits:
    return Traits() if "source" in definition else _code(definition, ".conformance").TRAITS


def _code(definition: Definition, submodule: str = "") -> ModuleType:
    return importlib.import_module(definition.code + submodule)
