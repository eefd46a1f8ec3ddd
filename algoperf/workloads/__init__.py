"""The code behind the definitions.

A definition's `code` names a package with `DATASETS` (by scale), `Data` and `weight_links`, and
with the modules `pytorch_workload` and `jax_workload`, each of which has a class `Workload`.
"""

import importlib
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from algoperf import engines, spec
from algoperf.data.store import Dataset, Locations, Prepared, open_prepared
from algoperf.definitions import Definition, load_definition, workload_names
from algoperf.errors import InputError
from algoperf.rules import DEFAULT_RULES
from algoperf.workloads.base import DefinedWorkload, WorkloadData
from algoperf.workloads.links import Link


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
    return _code(definition).DATASETS[definition.scale]


def all_datasets(scales: Sequence[str]) -> list[Dataset]:
    """Each once, though several workloads may share one."""
    definitions = (load_definition(name, scale) for name in workload_names() for scale in scales)
    datasets = (dataset_of(each) for each in definitions if "code" in each)
    return list(dict.fromkeys(each for dataset in datasets for each in (dataset, *dataset.related)))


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


def _code(definition: Definition, submodule: str = "") -> ModuleType:
    if "code" not in definition:
        raise InputError(f"This release can score logs of {definition.name}, but cannot run it.")
    return importlib.import_module(definition.code + submodule)
