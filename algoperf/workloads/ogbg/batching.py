"""Packs graphs into shards of a fixed size, one a device, and pads them."""

import bisect
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from algoperf.checkpoint.tags import stored_as
from algoperf.data import stream
from algoperf.datasets.ogbg.layout import (
    EDGE_FEATURES,
    NODE_FEATURES,
    UNKNOWN,
    Molecules,
    starts,
)


@stored_as("graphs")
class GraphsTuple(NamedTuple):
    """The fields of `jraph.GraphsTuple`, which cannot be imported without JAX."""

    nodes: Any
    edges: Any
    receivers: Any
    senders: Any
    globals: Any
    n_node: Any
    n_edge: Any


class Room(NamedTuple):
    """What one shard can take. Padding adds a graph and a node to that."""

    graphs: int
    nodes: int
    edges: int
    """Edges are directed, so each bond makes two."""


def cuts(molecules: Molecules, graphs: np.ndarray, room: Room) -> list[int]:
    """Where each shard starts, if it takes graphs in order until one does not fit."""

    def reach(counts: np.ndarray, limit: int) -> np.ndarray:
        ends = np.cumsum(counts, dtype=np.int64)
        return ends.searchsorted(ends - counts + limit, "right")

    stops = np.minimum(
        reach(molecules.atom_counts[graphs], room.nodes),
        reach(molecules.bond_counts[graphs], room.edges // 2),
    )
    firsts = [0]
    while (stop := min(int(stops[firsts[-1]]), firsts[-1] + room.graphs)) < len(graphs):
        assert stop > firsts[-1], "Callers make sure that every graph fits"
        firsts.append(stop)
    return firsts


def pack(molecules: Molecules, graphs: np.ndarray, room: Room) -> list[np.ndarray]:
    return np.split(graphs, cuts(molecules, graphs, room)[1:])


class ShardStream:
    """The graphs of each shard, when epoch follows epoch without end. Threads may share it."""

    def __init__(
        self, molecules: Molecules, epoch_order: Callable[[int], np.ndarray], room: Room
    ) -> None:
        # An epoch's last shard is still open, and so becomes the start of the next epoch.
        carried = [np.empty(0, np.int64)]

        @functools.lru_cache(maxsize=2)
        def plan(epoch: int) -> tuple[np.ndarray, list[int]]:
            graphs = np.concatenate([carried[epoch], epoch_order(epoch)])
            return graphs, cuts(molecules, graphs, room)

        self._plan, self._carried = plan, carried
        self._first_shards = [0]
        self._lock = threading.Lock()

    def __getitem__(self, number: int) -> np.ndarray:
        with self._lock:
            while self._first_shards[-1] <= number:
                graphs, firsts = self._plan(len(self._carried) - 1)
                self._carried.append(graphs[firsts[-1] :].copy())
                self._first_shards.append(self._first_shards[-1] + len(firsts) - 1)
            epoch = bisect.bisect_right(self._first_shards, number) - 1
            graphs, firsts = self._plan(epoch)
        index = number - self._first_shards[epoch]
        return graphs[firsts[index] : firsts[index + 1]]


def collate(
    molecules: Molecules, shards: Sequence[np.ndarray], room: Room, tasks: int
) -> stream.Batch:
    """The shards, each padded, joined on axis 0. Node numbers count from the first shard's."""
    count = len(shards)
    nodes = np.zeros((count, room.nodes + 1, NODE_FEATURES), np.float32)
    edges = np.zeros((count, room.edges, EDGE_FEATURES), np.float32)
    senders, receivers = np.empty((2, count, room.edges), np.int64)
    n_node, n_edge = np.zeros((2, count, room.graphs + 1), np.int64)
    labels = np.full((count, room.graphs + 1, tasks), UNKNOWN, np.int8)
    for index, graphs in enumerate(shards):
        atom_counts = molecules.atom_counts[graphs].astype(np.int64)
        bond_counts = molecules.bond_counts[graphs].astype(np.int64)
        atoms = _ranges(molecules.first_atoms[graphs], atom_counts)
        bonds = _ranges(molecules.first_bonds[graphs], bond_counts)
        first_node = index * (room.nodes + 1)
        offsets = (first_node + starts(atom_counts)).repeat(bond_counts)
        ends = molecules.ends[bonds] + offsets[:, None]
        nodes[index, : len(atoms)] = molecules.atoms[atoms]
        # Padding edges run from the first padding node to itself.
        senders[index] = receivers[index] = first_node + len(atoms)
        # A graph's edges are its bonds, and then its bonds reversed.
        forth = _ranges(2 * starts(bond_counts), bond_counts)
        back = forth + bond_counts.repeat(bond_counts)
        edges[index, forth] = edges[index, back] = molecules.bonds[bonds]
        senders[index, forth] = receivers[index, back] = ends[:, 0]
        receivers[index, forth] = senders[index, back] = ends[:, 1]
        n_node[index, : len(graphs) + 1] = np.append(atom_counts, room.nodes + 1 - len(atoms))
        n_edge[index, : len(graphs) + 1] = np.append(2 * bond_counts, room.edges - 2 * len(bonds))
        labels[index, : len(graphs), : molecules.labels.shape[1]] = molecules.labels[graphs]

    def joined(array: np.ndarray) -> np.ndarray:
        return array.reshape(-1, *array.shape[2:])

    features = joined(nodes), joined(edges), joined(receivers), joined(senders)
    return {
        "inputs": GraphsTuple(*features, {}, joined(n_node), joined(n_edge)),
        "targets": joined(labels == 1).astype(np.float32),
        "weights": joined(labels != UNKNOWN),
    }


def _ranges(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`range(first, first + count)` for each, one after another."""
    return (firsts - starts(counts)).repeat(counts) + np.arange(counts.sum())
