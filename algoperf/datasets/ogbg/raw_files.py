"""Reads a set of molecules in the Open Graph Benchmark's layout, zipped or not."""

import functools
import gzip
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from algoperf.data import tfds
from algoperf.data.archives import read_line_blocks
from algoperf.data.builder import Builder, Part, stamp_of
from algoperf.data.downloads import RemoteFile
from algoperf.datasets.ogbg import layout
from algoperf.datasets.ogbg.layout import PUBLISHED_EXAMPLES, TABLES, Table
from algoperf.errors import InputError

ZIP = RemoteFile(
    "https://snap.stanford.edu/ogb/data/graphproppred/csv_mol_download/pcba.zip",
    39_533_472,
    "0bb12da2f3ec8b0bb80564114a6174fad2df6a3a0d3c19470b3a27813a7d4e53",
)
MEMBERS = {name: f"raw/{name}.csv.gz" for name in TABLES} | {
    "train": "split/scaffold/train.csv.gz",
    "validation": "split/scaffold/valid.csv.gz",
    "test": "split/scaffold/test.csv.gz",
}

_BLOCK_BYTES = 2**18
_GRAPHS_AT_A_TIME = 2**14
_GRAPH_NUMBERS = Table("<u4", 1)
_HINT = "Replace it with a sound copy."


class _File(NamedTuple):
    path: Path
    member: str | None = None

    def __str__(self) -> str:
        return str(self.path / (self.member or ""))

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self}, line {line:,}: {problem}. {_HINT}")


def unpacked(raw: Path) -> list[Path]:
    paths = (_root(raw) / member for member in MEMBERS.values())
    return [path for path in paths if path.is_file()]


def _root(raw: Path) -> Path:
    """The zip archive unpacks to `pcba`, which the `ogb` package renames."""
    return next((raw / name for name in ("pcba", "ogbg_molpcba") if (raw / name).is_dir()), raw)


def _find(raw: Path, member: str) -> _File:
    if (raw / ZIP.name).is_file():
        return _File(raw / ZIP.name, f"pcba/{member}")
    if not (path := _root(raw) / member).is_file():
        raise InputError(f"{path} is missing. Unpack the whole archive.")
    return _File(path)


def convert(builder: Builder) -> dict[str, int]:
    files = {name: _find(builder.raw, member) for name, member in MEMBERS.items()}
    counts = builder.make(
        Part(
            name, stamp_of([files[name].path]), functools.partial(_write_table, files[name], table)
        )
        for name, table in TABLES.items()
    )
    molecules = _checked(builder.folder, files, dict(zip(TABLES, counts, strict=True)))
    examples, is_taken = {}, np.zeros(len(molecules.labels), bool)
    for split in PUBLISHED_EXAMPLES:
        graphs = _read_split(files[split], is_taken)
        order = tfds.stored_order(split, len(is_taken))
        np.save(layout.split_path(builder.folder, split), order[np.isin(order, graphs)])
        examples[split] = len(graphs)
    return examples


def _write_table(file: _File, table: Table, folder: Path) -> int:
    """Returns the number of rows."""
    count = 0
    with (folder / layout.VALUES_FILE).open("wb") as output:
        for rows in _read_rows(file, table):
            output.write(rows.data)
            count += len(rows)
    return count


class _Cells(dict[bytes, int]):
    """The value of each cell. Few differ, so each is parsed and checked only once."""

    def __init__(self, table: Table) -> None:
        is_label = table.columns is None
        super().__init__({b"": layout.UNKNOWN, b"nan": layout.UNKNOWN} if is_label else {})
        self.largest = 1 if is_label else np.iinfo(table.dtype).max

    def __missing__(self, cell: bytes) -> int:
        try:
            number = float(cell)
        except ValueError:
            raise KeyError(cell) from None
        if not (number.is_integer() and 0 <= number <= self.largest):
            raise KeyError(cell)
        return self.setdefault(cell, int(number))


def _read_rows(file: _File, table: Table) -> Iterator[np.ndarray]:
    columns = table.columns
    for first_line, text in read_line_blocks(file.path, _BLOCK_BYTES, file.member):
        lines = text[:-1].split(b"\n")
        columns = columns or lines[0].count(b",") + 1
        for index, line in enumerate(lines):
            if (found := line.count(b",") + 1) != columns:
                raise file.error(first_line + index, f"it has {found} columns, not {columns}")
        cells, values = b",".join(lines).split(b","), _Cells(table)
        try:
            rows = np.fromiter(map(values.__getitem__, cells), table.dtype, len(cells))
        except KeyError as error:
            (cell,) = error.args
            shown = cell[:40].decode(errors="replace")
            problem = f"{shown!r} is not a whole number from 0 to {values.largest:,}"
            raise file.error(first_line + cells.index(cell) // columns, problem) from None
        yield rows.reshape(-1, columns)


def _checked(folder: Path, files: dict[str, _File], counts: dict[str, int]) -> layout.Molecules:
    """The tables, provided that they agree with each other."""
    nodes, edges = "num-node-list", "num-edge-list"
    graphs = counts[nodes]
    if not graphs:
        raise InputError(f"{files[nodes]} is empty. {_HINT}")
    atoms, bonds = (int(layout.mapped(folder, name).sum()) for name in (nodes, edges))
    for name, source, expected in (
        (edges, nodes, graphs),
        ("graph-label", nodes, graphs),
        ("node-feat", nodes, atoms),
        ("edge-feat", edges, bonds),
        ("edge", edges, bonds),
    ):
        if counts[name] != expected:
            raise InputError(
                f"{files[name]} has {counts[name]:,} lines, but {files[source]} calls for "
                f"{expected:,}. Replace them with sound copies."
            )
    molecules = layout.Molecules.mapped(folder)
    for graph in range(0, graphs, _GRAPHS_AT_A_TIME):
        block, first = slice(graph, graph + _GRAPHS_AT_A_TIME), molecules.first_bonds[graph]
        sizes = molecules.atom_counts[block].repeat(molecules.bond_counts[block])
        ends = molecules.ends[first : first + len(sizes)].max(axis=1)
        if (wrong := np.flatnonzero(ends >= sizes)).size:
            problem = f"a graph of {sizes[wrong[0]]} nodes has no node {ends[wrong[0]]}"
            raise files["edge"].error(first + wrong[0] + 1, problem)
    return molecules


def _read_split(file: _File, is_taken: np.ndarray) -> np.ndarray:
    listed = (graph for rows in _read_rows(file, _GRAPH_NUMBERS) for graph in rows[:, 0].tolist())
    graphs = list(itertools.islice(listed, len(is_taken) + 1))  # Any more must hold a repeat.
    if not graphs:
        raise InputError(f"{file} is empty. {_HINT}")
    for line, graph in enumerate(graphs, 1):
        if graph >= len(is_taken):
            raise file.error(line, f"there is no graph {graph} among {len(is_taken):,}")
        if is_taken[graph]:
            raise file.error(line, f"graph {graph} is in a split already")
        is_taken[graph] = True
    return np.array(graphs)


def generate(raw: Path, examples: tuple[int, int, int] = (60, 21, 19), largest: int = 26) -> None:
    """Random trees, the smallest a lone atom. A label says whether a tree is above some size."""
    generator, count = np.random.default_rng(0), sum(examples)
    sizes = np.append(1, generator.integers(1, largest + 1, count - 1))
    children = np.concatenate([np.arange(1, size) for size in sizes])
    labels = np.where(sizes[:, None] > generator.integers(1, largest, 128), "1", "0")
    labels[generator.random(labels.shape) < 0.4] = ""
    splits = np.split(generator.permutation(count)[:, None], np.cumsum(examples[:2]))
    content = {
        "num-node-list": sizes[:, None],
        "num-edge-list": sizes[:, None] - 1,
        "node-feat": generator.integers(6, size=(sizes.sum(), layout.NODE_FEATURES)),
        "edge-feat": generator.integers(4, size=(len(children), layout.EDGE_FEATURES)),
        "edge": np.stack([generator.integers(children), children], axis=1),
        "graph-label": labels,
        **dict(zip(PUBLISHED_EXAMPLES, splits, strict=True)),
    }
    for name, rows in content.items():
        (path := raw / "pcba" / MEMBERS[name]).parent.mkdir(parents=True, exist_ok=True)
        with gzip.open(path, "wt", compresslevel=1) as file:
            np.savetxt(file, rows, "%s", ",")
