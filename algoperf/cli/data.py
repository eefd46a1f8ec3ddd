"""`algoperf data list`, `prepare` and `verify`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from algoperf import files
from algoperf.cli import flags
from algoperf.cli.main import show_logs
from algoperf.errors import InputError, require_choice
from algoperf.flag_fields import Group, Settings
from algoperf.harness.settings import RunSettings
from algoperf.rules import SCALES

if TYPE_CHECKING:
    from algoperf.data.store import Dataset

_USAGE = """
    Usage: algoperf data list                  lists the data sets and their sources
           algoperf data prepare NAME [flags]  fetches and converts one, unless it is there
           algoperf data verify NAME [flags]   checks a prepared one against its checksums
"""
_WHICH, _PREPARING = Group("Which data set"), Group("Preparing")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _DataSettings(Settings):
    scale: str = _WHICH.flag("full", "Selects the size of the data set.", choices=SCALES)
    set: str | None = _WHICH.flag(
        None, "Selects a set from `algoperf data list`, in place of the one that --scale uses."
    )
    data_dir: str = _WHICH.like(RunSettings, "data_dir")
    archives: str | None = _PREPARING.flag(
        None, "Takes the raw files from this folder instead of downloading them."
    )
    allow_other_data: bool = _PREPARING.flag(
        False, "Accepts raw files whose checksums differ. Results on them are marked unofficial."
    )


def main(arguments: Sequence[str]) -> int:
    values, words = flags.parse(_DataSettings, arguments or ["--help"], _USAGE)
    settings = _DataSettings(**values)
    action, *names = words or [""]
    require_choice("action", action, ("list", "prepare", "verify"))
    if len(names) != (action != "list"):
        form = "list" if action == "list" else f"{action} NAME"
        raise InputError(f"Write `algoperf data {form}`, and give all else as --flag=value.")
    show_logs()
    data_dir = files.expanded(settings.data_dir)
    if action == "list":
        _show_list(data_dir)
    else:
        _prepare_or_verify(action, names[0], settings, data_dir)
    return 0


def _selected(name: str, settings: _DataSettings) -> "Dataset":
    from algoperf.workloads import all_datasets, selectable_datasets

    datasets = {dataset.name: dataset for dataset in all_datasets([settings.scale])}
    require_choice("data set", name, datasets)
    if settings.set is None:
        return datasets[name]
    sets = {dataset.key: dataset for dataset in selectable_datasets() if dataset.name == name}
    require_choice("--set", settings.set, sets)
    return sets[settings.set]


def _prepare_or_verify(action: str, name: str, settings: _DataSettings, data_dir: Path) -> None:
    from algoperf.data import store

    dataset = _selected(name, settings)
    archives = files.expanded(settings.archives) if settings.archives else None
    if not (archives or dataset.is_prepared(data_dir)) and (adopted := dataset.adopted(data_dir)):
        prepared, state = adopted, "from the benchmark's own set-up, so it has no checksums"
    elif action == "verify":
        prepared, state = store.verify(dataset, data_dir), "sound"
    else:
        prepared = store.prepare(dataset, data_dir, archives, settings.allow_other_data)
        state = "ready"
    counts = ", ".join(f"{count:,} {split}" for split, count in prepared.examples.items())
    print(f"{prepared.folder} is {state}: {counts}.")
    if not prepared.expected_sources:
        print("It is not the published data, so results on it are unofficial.")


def _show_list(data_dir: Path) -> None:
    from rich import box, filesize
    from rich.table import Table

    from algoperf.cli.display import console
    from algoperf.workloads import selectable_datasets

    table = Table("Name", "Set", "Prepared", "Disk", "Content", "Credit", box=box.SIMPLE_HEAD)
    for dataset in selectable_datasets():
        table.add_row(
            dataset.name,
            dataset.key,
            "yes" if dataset.is_present(data_dir) else "no",
            filesize.decimal(dataset.disk_bytes),
            dataset.description,
            dataset.credit,
        )
    print(f"Data folder: {data_dir}")
    console().print(table)
