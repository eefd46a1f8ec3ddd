"""Checkpoint files. Each is one zip archive, which the main rank writes for all ranks."""

import collections
import contextlib
import functools
import itertools
import json
import re
import types
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import logging

from algoperf import files
from algoperf.checkpoint import tags
from algoperf.checkpoint.snapshot import Arrays, MismatchError, Snapshotter
from algoperf.engines.base import Engine
from algoperf.errors import InputError, require_format

FORMAT_VERSION = 3
_HEADER = "checkpoint.json"
_Piece = tuple[str, bytes]


class Checkpoints:
    """The checkpoints of one trial. `save` and `restore` are collective."""

    def __init__(self, folder: Path, engine: Engine, snapshotter: Snapshotter) -> None:
        self._folder = folder
        self._engine = engine
        self._snapshotter = snapshotter

    def save(self, step: int, progress: dict[str, Any], state: Any, keep: int | None) -> None:
        """Writes a checkpoint, and only then deletes all but the newest `keep`."""
        skeleton, arrays = self._snapshotter.save(state)
        skeletons, names = zip(*self._engine.gather((skeleton, set(arrays))), strict=True)
        # Arrays are named by content, so the ones shared with rank 0 are not sent or stored twice.
        own = {name: read for name, read in arrays.items() if name in names[0]}
        senders = {
            name: rank for rank, some in enumerate(names) for name in sorted(some - names[0])
        }
        unheld = self._engine.gather(self._snapshotter.unheld)
        header = {
            "format_version": FORMAT_VERSION,
            "progress": progress,
            "ranks": skeletons,
            "arrays": [*own, *senders],
            "unheld": {name: path for of_rank in unheld for name, path in of_rank.items()},
        }

        pieces = self._sent_to_main(arrays, senders)

        def store() -> None:
            try:
                _write(self._folder / f"checkpoint_{step}", header, own, pieces)
            finally:
                _exhaust(pieces)  # After a full disk, the other ranks are still sending.
            for path in _newest_first(self._folder)[keep:] if keep else ():
                path.unlink()

        if not self._engine.is_main:
            _exhaust(pieces)
        self._engine.on_main(store)

    def _sent_to_main(self, arrays: Arrays, senders: dict[str, int]) -> Iterator[_Piece]:
        """Collective. Sends each array in pieces, so that no rank holds another rank's state."""
        for name, sender in senders.items():
            send = functools.partial(self._engine.to_main, source=sender)
            if sender == self._engine.rank:
                _write_array(types.SimpleNamespace(write=send), arrays[name]())
                send(b"")
            else:
                while content := send(b""):
                    yield name, content

    def restore(self, initial: Any, wrapper: Any) -> tuple[dict[str, Any], Any] | None:
        """The progress and state of the newest sound checkpoint, if there is one.

        `wrapper` is the model's DistributedDataParallel or DataParallel wrapper, or None.
        """
        path = self._engine.on_main(self._newest_sound)
        if path is None:
            return None
        if not all(self._engine.gather(path.exists())):
            raise InputError(f"Not all hosts can read {path}. Copy it to each, or share the disk.")
        with zipfile.ZipFile(path) as archive:

            def read_array(name: str) -> np.ndarray:
                with archive.open(f"{name}.npy") as file:
                    return np.lib.format.read_array(file, allow_pickle=False)

            header = json.loads(archive.read(_HEADER))
            skeletons = header["ranks"]
            for skeleton in skeletons if header["format_version"] < 3 else ():
                tags.replace_old_paths(skeleton)
            if len(skeletons) != self._engine.world_size:
                self._require_movable(path, skeletons, initial, wrapper)
            try:
                own = skeletons[self._engine.rank % len(skeletons)]
                state = self._snapshotter.restore(own, read_array)
            except MismatchError as error:
                raise InputError(
                    f"{path} does not fit this submission: {error}. Resume with the submission "
                    "that wrote it, or start again with --overwrite."
                ) from None
        logging.info("Resuming from %s.", path)
        return header["progress"], state

    def _require_movable(self, path: Path, saved: list[Any], initial: Any, wrapper: Any) -> None:
        """Refuses a new world size if the state is sharded: only the submission can reshard it."""
        fresh = self._engine.gather(self._snapshotter.save(initial)[0])
        versions = (
            {json.dumps(skeleton["parts"]["optimizer_state"]) for skeleton in skeletons}
            for skeletons in (saved, fresh)
        )
        if any(len(distinct) > 1 for distinct in versions) or self._snapshotter.holds(wrapper):
            raise InputError(
                f"{path} was saved by {len(saved)} processes, and this submission's optimizer "
                "state depends on their number. Resume with as many."
            )
        logging.warning("%s was saved by %d processes. The result is unofficial.", path, len(saved))

    def _newest_sound(self) -> Path | None:
        for path in _newest_first(self._folder):
            try:
                _verify(path)
                return path
            except (InputError, PermissionError, MemoryError):
                raise
            except Exception as error:  # zipfile raises many kinds of error on damage.
                aside = path.rename(path.with_name(f"damaged_{path.name}"))
                logging.warning("%s is damaged (%s); it is now %s.", path, error, aside.name)
        return None


def exist(folder: Path) -> bool:
    return folder.is_dir() and bool(_newest_first(folder))


def remove(folder: Path) -> None:
    for path in _newest_first(folder):
        path.unlink()


def unheld(folder: Path, step: int | None = None) -> dict[str, str]:
    """Maps each class that a checkpoint lacks to its place in the state. Defaults to the newest."""
    for path in [folder / f"checkpoint_{step}"] if step else _newest_first(folder):
        # `restore` deals with a damaged file.
        with contextlib.suppress(Exception), zipfile.ZipFile(path) as archive:
            return json.loads(archive.read(_HEADER)).get("unheld", {})
    return {}


def _newest_first(folder: Path) -> list[Path]:
    matches = (re.fullmatch(r"checkpoint_(\d+)", path.name) for path in folder.iterdir())
    newest = sorted(filter(None, matches), key=lambda match: -int(match[1]))
    return [folder / match[0] for match in newest]


def _exhaust(pieces: Iterator[_Piece]) -> None:
    collections.deque(pieces, maxlen=0)


def _write(path: Path, header: dict[str, Any], own: Arrays, others: Iterator[_Piece]) -> None:
    with files.atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_HEADER, json.dumps(header), zipfile.ZIP_DEFLATED)
        for name, read in own.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                _write_array(entry, read())
        for name, pieces in itertools.groupby(others, lambda piece: piece[0]):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                entry.writelines(content for _, content in pieces)


def _write_array(file: Any, array: np.ndarray) -> None:
    """NumPy writes 16 MiB at a time, which bounds the pieces that ranks send."""
    np.lib.format.write_array(file, array, allow_pickle=False)


def _verify(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        header = json.loads(archive.read(_HEADER))
        require_format(header.get("format_version"), FORMAT_VERSION, path)
        for name in header["arrays"]:
            with archive.open(f"{name}.npy") as entry:
                while entry.read(2**24):  # Reading to the end checks the CRC.
                    pass
