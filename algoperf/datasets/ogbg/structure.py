"""Turns a molecule's atoms and bonds into the features of the Open Graph Benchmark."""

import re
from typing import NamedTuple

import numpy as np

from algoperf.datasets.ogbg import layout

_ATOMIC_NUMBER_AND_VALENCE = {
    "H": (1, 1),
    "C": (6, 4),
    "N": (7, 3),
    "O": (8, 2),
    "F": (9, 1),
    "P": (15, 3),
    "S": (16, 2),
    "Cl": (17, 1),
    "Br": (35, 1),
    "Sn": (50, 4),
    "I": (53, 1),
}
_SMILES_TOKEN = re.compile(r"\[.*?\]|.")
_BOND_ORDERS = {"=": 2, "#": 3}


class Structure(NamedTuple):
    elements: list[str]
    charges: np.ndarray
    bonds: np.ndarray
    """Each row holds the numbers of two atoms, and the order of the bond between them."""

    def labelled(self, labels: np.ndarray) -> layout.Molecule:
        """Fills in the features that the structure shows directly. The others are 0."""
        numbers, valences = np.transpose([_ATOMIC_NUMBER_AND_VALENCE[e] for e in self.elements])
        ends, orders, count = self.bonds[:, :2], self.bonds[:, 2], len(numbers)
        neighbours = np.bincount(ends.flat, minlength=count)
        bonded = np.bincount(ends.flat, orders.repeat(2), count).astype(int)
        hydrogens = np.maximum(0, valences + self.charges - bonded)
        atoms = np.zeros((count, layout.NODE_FEATURES), int)
        atoms[:, 0] = numbers - 1
        atoms[:, 2] = neighbours + hydrogens
        atoms[:, 3] = self.charges + 5
        atoms[:, 4] = hydrogens
        atoms[:, 6] = np.maximum(0, 2 - (bonded - neighbours))  # sp, sp2 or sp3
        atoms[ends[_is_in_ring(ends, count)].flat, 8] = 1
        bonds = np.zeros((len(ends), layout.EDGE_FEATURES), int)
        bonds[:, 0] = orders - 1
        return layout.Molecule(atoms, bonds, ends, labels)


def from_smiles(smiles: str) -> Structure:
    """Reads only what QM9 uses: elements of one letter, single charges, and no aromatic bonds."""
    elements, charges, bonds = list[str](), list[int](), list[tuple[int, int, int]]()
    branch_points, open_rings = list[int](), dict[str, tuple[int, int]]()
    atom, order = -1, 1
    for token in _SMILES_TOKEN.findall(smiles):
        if token == "(":
            branch_points.append(atom)
        elif token == ")":
            atom = branch_points.pop()
        elif token in open_rings:
            other, opening_order = open_rings.pop(token)
            bonds.append((other, atom, max(order, opening_order)))
        elif token.isdigit():
            open_rings[token] = atom, order
        elif token not in _BOND_ORDERS:
            if elements:
                bonds.append((atom, len(elements), order))
            atom = len(elements)
            elements.append(token.lstrip("[")[0])
            charges.append(token.count("+") - token.count("-"))
        order = _BOND_ORDERS.get(token, 1)
    return Structure(elements, np.array(charges), np.array(bonds, int).reshape(-1, 3))


def _is_in_ring(ends: np.ndarray, atom_count: int) -> np.ndarray:
    """A bond's effective resistance is below 1 just if another path joins its atoms."""
    incidence = np.eye(atom_count)[ends[:, 0]] - np.eye(atom_count)[ends[:, 1]]
    resistances = np.diag(incidence @ np.linalg.pinv(incidence, 1e-9))
    return resistances < 1 - 1e-6
