"""The molecules as the benchmark's own set-up stores them, in TensorFlow Datasets' records."""

from pathlib import Path
from typing import Any

import numpy as np

from algoperf.data import tfds
from algoperf.data.store import Prepared
from algoperf.datasets.ogbg import tables
from algoperf.datasets.ogbg.tables import PUBLISHED_EXAMPLES, PUBLISHED_TASKS, TABLES


def find(root: Path) -> Path | None:
    return tfds.find([root, root / "ogbg"], "ogbg_molpcba/0.1.3")


def adopt(data_dir: Path) -> Prepared | None:
    if not (folder := find(data_dir)):
        return None
    examples = {split: tfds.count(folder, split) for split in PUBLISHED_EXAMPLES}
    is_published, fingerprint = examples == PUBLISHED_EXAMPLES, tfds.folder_fingerprint(folder)
    return Prepared(folder, examples, False, is_published, fingerprint, by_reference=True)


def convert(source: Path, folder: Path) -> dict[str, int]:
    """Fills the folder with tables, and returns the number of molecules in each split."""
    with tables.appending(folder) as append:
        examples = {
            split: len(tfds.read(source, split, lambda record: append(_molecule(record))))
            for split in PUBLISHED_EXAMPLES
        }
    tables.write_consecutive_splits(folder, examples)
    return examples


def _molecule(record: dict[str, list[Any]]) -> tables.Molecule:
    (atoms,), (bonds,) = record["num_nodes"], record["num_edges"]

    def whole_numbers(key: str, rows: int, columns: int, limit: int = 2**8) -> np.ndarray:
        values = np.array(record[key]).reshape(rows, columns)
        if not ((values >= 0) & (values < limit) & (values == values.round())).all():
            raise ValueError(f"{key} needs whole numbers from 0 to {limit - 1}")
        return values

    if max(atoms, bonds) > np.iinfo(TABLES["edge"].dtype).max:
        raise ValueError("the graph is far too large")
    labels = np.array(record["labels"]).reshape(PUBLISHED_TASKS)
    is_unknown = np.isnan(labels)
    if not (is_unknown | (labels == 0) | (labels == 1)).all():
        raise ValueError("a label must be 0, 1 or NaN")
    return tables.Molecule(
        whole_numbers("node_feat", atoms, tables.NODE_FEATURES),
        whole_numbers("edge_feat", bonds, tables.EDGE_FEATURES),
        whole_numbers("edge_index", bonds, 2, atoms),
        np.where(is_unknown, tables.UNKNOWN, labels),
    )
