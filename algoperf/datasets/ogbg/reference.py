"""The molecules as the benchmark's own set-up stores them, in TensorFlow Datasets' records."""

import shlex
import tempfile
from pathlib import Path

import numpy as np
from absl import logging

from algoperf.data import tfds
from algoperf.data.store import Prepared
from algoperf.datasets.ogbg import layout
from algoperf.datasets.ogbg.layout import PUBLISHED_EXAMPLES, PUBLISHED_TASKS, TABLES


def find(root: Path) -> Path | None:
    return tfds.find([root, root / "ogbg"], "ogbg_molpcba/0.1.3")


def adopt(folder: Path) -> Prepared:
    examples = {split: tfds.count(folder, split) for split in PUBLISHED_EXAMPLES}
    return tfds.adopt(folder, examples, PUBLISHED_EXAMPLES)


def read(folder: Path) -> tuple[layout.Molecules, dict[str, np.ndarray]]:
    logging.info(
        "Converting the records in %s, as each run on them does. To do it only once, run `algoperf "
        "data prepare ogbg --archives=%s` with this run's --data_dir.",
        folder,
        shlex.quote(str(folder)),
    )
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        convert(folder, Path(scratch))
        return layout.read(Path(scratch))


def convert(source: Path, folder: Path) -> dict[str, int]:
    """Fills the folder with tables, and returns the number of molecules in each split."""
    splits = {split: tfds.read(source, split, _molecule) for split in PUBLISHED_EXAMPLES}
    return layout.write(folder, splits)


def _molecule(record: tfds.Example) -> layout.Molecule:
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
    return layout.Molecule(
        whole_numbers("node_feat", atoms, layout.NODE_FEATURES),
        whole_numbers("edge_feat", bonds, layout.EDGE_FEATURES),
        whole_numbers("edge_index", bonds, 2, atoms),
        np.where(is_unknown, layout.UNKNOWN, labels),
    )
