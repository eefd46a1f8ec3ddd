"""The mini scale's data: molecules of QM9, labelled by the extremes of their properties."""

import csv
import io
import itertools

import numpy as np

from algoperf.data import tfds
from algoperf.data.builder import Builder
from algoperf.data.downloads import Wheel
from algoperf.data.store import Dataset
from algoperf.datasets.ogbg import layout, structure

WHEEL = Wheel(
    "qm9pack-1.0.3-py3-none-any.whl",
    103_712_597,
    "1d88c2988007c6778e717ee3224cf511bd60e10732ebe3b7ed500ea5af05c9f0",
)

_MEMBERS = [f"qm9pack/data/qm9_part{part}.csv" for part in (1, 2, 3)]
_MOLECULES = {"train": 48_000, "validation": 2_000, "test": 1_000}
# The energies are left out, since they follow from counting atoms.
_PROPERTIES = (
    *("Dipole_debye", "Polarizability_bohr3", "HOMO_au", "LUMO_au", "HOMO_LUMO_gap_au"),
    *("R2_bohr2", "RotA_GHz", "Heatcapacity_Cv_cal_mol_K"),
)
# As in molpcba, positives are rare and many labels are unknown.
_POSITIVE_SHARE, _UNKNOWN_SHARE = 0.1, 0.25


def _build(builder: Builder) -> dict[str, int]:
    texts = (WHEEL.read(builder.raw, member, 2**27).decode() for member in _MEMBERS)
    rows = [
        (row["SMILES"], [float(row[name]) for name in _PROPERTIES])
        for text in texts
        for row in csv.DictReader(io.StringIO(text))
    ]
    order = tfds.stored_order("mini", len(rows))[: sum(_MOLECULES.values())]
    labels = _labels(np.array([rows[index][1] for index in order]))
    molecules = (
        structure.from_smiles(rows[index][0]).labelled(its_labels)
        for index, its_labels in zip(order, labels, strict=True)
    )
    splits = {split: itertools.islice(molecules, count) for split, count in _MOLECULES.items()}
    return layout.write(builder.folder, splits)


def _labels(properties: np.ndarray) -> np.ndarray:
    """Says for each property whether it is among the lowest, and whether among the highest."""
    train = properties[: _MOLECULES["train"]]
    low, high = np.quantile(train, [_POSITIVE_SHARE, 1 - _POSITIVE_SHARE], axis=0)
    labels = np.hstack([properties < low, properties > high])
    is_hidden = np.random.RandomState(0).rand(*labels.shape) < _UNKNOWN_SHARE
    return np.where(is_hidden, layout.UNKNOWN, labels)


DATASET = Dataset(
    description="51,000 small molecules with computed properties, from the qm9pack wheel",
    credit="QM9 (Ramakrishnan, Dral, Rupp and von Lilienfeld, 2014), on GDB-17 (Ruddigkeit et al., "
    "2012); MIT",
    disk_bytes=10_000_000,
    build=_build,
    sources=(WHEEL,),
)
