"""Prepared molecules: flat tables of small integers, in which each one's rows follow the last's."""

import contextlib
import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from algoperf import files

PUBLISHED_EXAMPLES = {"train": 350_343, "validation": 43_793, "test": 43_793}
PUBLISHED_TASKS = 128
NODE_FEATURES, EDGE_FEATURES = 9, 3
UNKNOWN = -1
"""This stands in place of a label that was not measured."""


class Table(NamedTuple):
    dtype: str
    columns: int | None
    """None for the labels, of which a data set has as many as it has tasks."""


# The tables are named as the Open Graph Benchmark names its files.
TABLES = {
    "num-node-list": Table("<u2", 1),
    "num-edge-list": Table("<u2", 1),
    "node-feat": Table("u1", NODE_FEATURES),
    "edge-feat": Table("u1", EDGE_FEATURES),
    "edge": Table("<u2", 2),
    "graph-label": Table("i1", None),
}
VALUES_FILE = "values.bin"


class Molecule(NamedTuple):
    atoms: np.ndarray
    bonds: np.ndarray
    ends: np.ndarray
    """The two atoms of each bond. A bond is listed once."""
    labels: np.ndarray

    def rows(self) -> dict[str, np.ndarray]:
        values = ([len(self.atoms)], [len(self.bonds)], *self)
        return {
            name: np.array(value, table.dtype).reshape(-1)
            for (name, table), value in zip(TABLES.items(), values, strict=True)
        }


class Molecules:
    def __init__(self, flat: Mapping[str, np.ndarray]) -> None:
        self.atom_counts, self.bond_counts = flat["num-node-list"], flat["num-edge-list"]
        self.atoms = flat["node-feat"].reshape(-1, NODE_FEATURES)
        self.bonds = flat["edge-feat"].reshape(-1, EDGE_FEATURES)
        self.ends = flat["edge"].reshape(-1, 2)
        self.labels = flat["graph-label"].reshape(len(self.atom_counts), -1)

    @classmethod
    def of(cls, molecules: Sequence[Molecule]) -> Self:
        rows = [molecule.rows() for molecule in molecules]
        return cls({name: np.concatenate([row[name] for row in rows]) for name in TABLES})

    @classmethod
    def mapped(cls, folder: Path) -> Self:
        return cls({name: mapped(folder, name) for name in TABLES})

    @functools.cached_property
    def first_atoms(self) -> np.ndarray:
        return starts(self.atom_counts)

    @functools.cached_property
    def first_bonds(self) -> np.ndarray:
        return starts(self.bond_counts)


def starts(counts: np.ndarray) -> np.ndarray:
    return np.cumsum(counts, dtype=np.int64) - counts


def mapped(folder: Path, name: str) -> np.ndarray:
    path, dtype = folder / name / VALUES_FILE, TABLES[name].dtype
    return np.asarray(np.memmap(path, dtype, "r")) if path.stat().st_size else np.empty(0, dtype)


def split_path(folder: Path, split: str) -> Path:
    """It lists the numbers of the split's molecules, in the benchmark's order."""
    return folder / f"{split}.npy"


def read(folder: Path) -> tuple[Molecules, dict[str, np.ndarray]]:
    """The molecules, and each split's numbers. They are mapped, and so outlive the folder."""
    splits = {split: np.load(split_path(folder, split), "r") for split in PUBLISHED_EXAMPLES}
    return Molecules.mapped(folder), splits


def write(folder: Path, splits: Mapping[str, Iterable[Molecule]]) -> dict[str, int]:
    """Writes the splits one after another, and returns the number of molecules in each."""
    examples, written = {}, 0
    with files.storing(folder), contextlib.ExitStack() as stack:
        tables = {}
        for name in TABLES:
            (folder / name).mkdir()
            tables[name] = stack.enter_context((folder / name / VALUES_FILE).open("wb"))
        for split, molecules in splits.items():
            first = written
            for molecule in molecules:
                for name, values in molecule.rows().items():
                    tables[name].write(values.data)
                written += 1
            np.save(split_path(folder, split), np.arange(first, written))
            examples[split] = written - first
    return examples
