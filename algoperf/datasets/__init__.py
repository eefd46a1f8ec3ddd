"""The data sets: where each comes from, its raw formats, and how it is prepared.

Each data set is a package, which uses the same file names for the same jobs:

    preparation.py   `DATASETS`, which declares the three scales, and `build`, which turns raw files
                     into prepared ones
    raw_files.py     the published files: their sources, their readers, and `generate`, which writes
                     the smoke scale's data in their format
    layout.py        the prepared files, and how a workload reads them
    reference.py     `find` and `adopt`, for a folder that the benchmark's own set-up left
    mini.py          `DATASET`, the small real data of the mini scale

A file is absent where a shared module does its job, and any other file is particular to that data.
No package imports another, nor a workload. What they share lies beside this file, and
`algoperf.data.store` downloads, checks and keeps what they declare.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from algoperf.data.builder import Builder
from algoperf.data.store import Dataset
from algoperf.rules import SCALES


def by_scale(name: str, **sets: Dataset) -> dict[str, Dataset]:
    """Takes the sets `full`, `mini` and `smoke`, and gives each its name and its scale.

    Any further set serves the mini scale, for a definition that names it in `data.set`.
    """
    return {
        key: dataclasses.replace(dataset, name=name, scale=key)
        if key in SCALES
        else dataclasses.replace(dataset, name=name, scale="mini", edition=key)
        for key, dataset in sets.items()
    }


def generated(
    description: str,
    disk_bytes: int,
    build: Callable[[Builder], dict[str, int]],
    generate: Callable[[Path], None],
) -> Dataset:
    """Made-up data, which goes through the same `build` as the real files."""
    return Dataset(
        description=description,
        credit="generated",
        disk_bytes=disk_bytes,
        build=build,
        generate=generate,
    )
