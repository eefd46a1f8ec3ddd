"""Where a data set is built: in parts, several at once, each of which outlives a failure."""

import hashlib
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from algoperf import files
from algoperf.data import stream
from algoperf.data.downloads import sha256
from algoperf.errors import DamagedFileError
from algoperf.processes.system import usable_cores

_MOST_WORKERS = 16


class Part(NamedTuple):
    """Some seconds or minutes of work, which fills one folder of the prepared set."""

    name: str
    """The name of that folder, with no slash."""
    stamp: str
    """It changes when the part's input does."""
    make: Callable[[Path], Any]
    """Fills the folder, in a thread. It returns what JSON can hold."""


def stamp_of(paths: Iterable[Path]) -> str:
    """A digest of the files' names, sizes and times. It reads none of them."""
    digest = hashlib.sha256()
    for path in paths:
        status = path.stat()
        digest.update(repr((path.name, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


def worker_count() -> int:
    return min(usable_cores(), _MOST_WORKERS)


class Builder:
    """A build reads `raw` and fills `folder`. Slow work goes through `make`, and so can resume."""

    def __init__(self, raw: Path, work: Path) -> None:
        self.raw = raw
        self.folder = work / "prepared"
        self.is_published_data = False
        """A build sets this if raw files without known checksums prove to be the whole set."""
        self._receipts = work / "receipts"
        self._files_of_parts: dict[str, dict[str, Any]] = {}
        for folder in (self.folder, self._receipts):
            folder.mkdir(parents=True, exist_ok=True)
        for path in self.folder.iterdir():
            if not (self._receipts / f"{path.name}.json").exists():
                files.remove(path)

    def make(self, parts: Iterable[Part]) -> list[Any]:
        """Returns the results in order. It reads only a little ahead, so parts may hold data."""
        return list(stream.prefetched(self._make, parts, worker_count()))

    def scratch(self) -> "Builder":
        """A builder for intermediate parts, which are removed once the set is whole."""
        return Builder(self.raw, self.folder.with_name("scratch"))

    def discard_unused_parts(self) -> None:
        """Removes the parts of an earlier attempt that this build has not asked for so far."""
        for receipt in list(self._receipts.glob("*.json")):
            if receipt.stem not in self._files_of_parts:
                receipt.unlink()
                files.remove(self.folder / receipt.stem)

    def has_finished_parts(self) -> bool:
        work = self.folder.parent
        return any(work.glob("receipts/*.json")) or any(work.glob("scratch/receipts/*.json"))

    def describe_files(self) -> dict[str, Any]:
        """The size and checksum of every file, once the unused parts are removed."""
        self.discard_unused_parts()
        described: dict[str, Any] = {}
        for path in sorted(self.folder.iterdir()):
            described |= self._files_of_parts.get(path.name) or self._describe(path)
        return described

    def _make(self, part: Part) -> Any:
        path, folder = self._receipts / f"{part.name}.json", self.folder / part.name
        receipt = self._valid_receipt(path, part.stamp)
        if receipt is None:
            path.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            result = part.make(folder)
            made = {"stamp": part.stamp, "result": result, "files": self._describe(folder)}
            files.write_json(path, made)
            receipt = files.read_json(path)  # So that a fresh result is just like a kept one.
        self._files_of_parts[part.name] = receipt["files"]
        return receipt["result"]

    def _valid_receipt(self, path: Path, stamp: str) -> dict[str, Any] | None:
        try:
            receipt = files.read_json(path)
            sizes = {name: (self.folder / name).stat().st_size for name in receipt["files"]}
        except (DamagedFileError, FileNotFoundError):
            return None
        intact = all(size == receipt["files"][name]["bytes"] for name, size in sizes.items())
        return receipt if intact and receipt["stamp"] == stamp else None

    def _describe(self, top: Path) -> dict[str, Any]:
        described = {}
        for path in sorted(top.rglob("*")) if top.is_dir() else [top]:
            if path.is_file():
                files.sync(path)
                name = path.relative_to(self.folder).as_posix()
                described[name] = {"bytes": path.stat().st_size, "sha256": sha256(path)}
        return described
