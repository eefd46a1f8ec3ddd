"""Prepared data sets: folders that are whole, checksummed and versioned, or else absent."""

import contextlib
import dataclasses
import fcntl
import hashlib
import shlex
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from absl import logging

from algoperf import files
from algoperf.data.downloads import RemoteFile, Wheel, download, sha256
from algoperf.data.progress import byte_progress
from algoperf.errors import DamagedFileError, InputError, require_format

FORMAT_VERSION = 1
_ROOT = "algoperf_data"
_MANIFEST = "manifest.json"


@dataclasses.dataclass(frozen=True)
class Dataset:
    """How to make one data set at one scale.

    `build(raw, prepared)` reads the files in the first folder, fills the second, and returns the
    number of examples in each split. `generate(raw)` stands in for `sources` where there are none.
    """

    name: str
    scale: str
    description: str
    credit: str
    disk_bytes: int
    build: Callable[[Path, Path], dict[str, int]]
    sources: tuple[RemoteFile | Wheel, ...] = ()
    generate: Callable[[Path], None] | None = None

    def folder(self, data_dir: Path) -> Path:
        return data_dir / _ROOT / self.name / self.scale

    def is_prepared(self, data_dir: Path) -> bool:
        return (self.folder(data_dir) / _MANIFEST).is_file()

    def prepare_command(self, data_dir: Path) -> str:
        scale = "" if self.scale == "full" else f" --scale={self.scale}"
        return f"algoperf data prepare {self.name}{scale} --data_dir={shlex.quote(str(data_dir))}"


@dataclasses.dataclass(frozen=True)
class Locations:
    """Where a run was told to look for its data."""

    data_dir: Path
    imagenet_v2: Path | None = None
    librispeech_tokenizer: Path | None = None


@dataclasses.dataclass(frozen=True)
class Prepared:
    folder: Path
    examples: dict[str, int]
    generated: bool
    expected_sources: bool
    """Whether the raw files had the published checksums."""
    fingerprint: str
    """Changes with the content of any prepared file."""


def open_prepared(dataset: Dataset, data_dir: Path) -> Prepared:
    """What a run reads. The small scales are prepared on first use; `full` never is."""
    if dataset.is_prepared(data_dir):
        return verify(dataset, data_dir, checksums=dataset.scale != "full")
    if dataset.scale != "full":
        return prepare(dataset, data_dir)
    raise InputError(
        f"{dataset.name} is not prepared in {data_dir}. Run `{dataset.prepare_command(data_dir)}`, "
        "or use --scale=mini, which fetches its own small data."
    )


def verify(dataset: Dataset, data_dir: Path, checksums: bool = True) -> Prepared:
    """Checks the size, and optionally the content, of each file against the manifest."""
    folder = dataset.folder(data_dir)
    cure = f"Run `{dataset.prepare_command(data_dir)}`."
    if not dataset.is_prepared(data_dir):
        raise InputError(f"{dataset.name} is not prepared in {data_dir}. {cure}")
    try:
        manifest = files.read_json(folder / _MANIFEST)
        require_format(manifest.get("format_version"), FORMAT_VERSION, folder)
        for name, expected in manifest["files"].items():
            path = folder / name
            if not path.is_file():
                raise ValueError(f"{name} is missing")
            if path.stat().st_size != expected["bytes"] or (
                checksums and sha256(path) != expected["sha256"]
            ):
                raise ValueError(f"{name} has changed")
        contents = " ".join(entry["sha256"] for entry in manifest["files"].values())
        return Prepared(
            folder,
            manifest["examples"],
            manifest["generated"],
            manifest["expected_sources"],
            hashlib.sha256(contents.encode()).hexdigest()[:16],
        )
    except (ValueError, KeyError, DamagedFileError) as error:
        raise DamagedFileError(f"{folder} is damaged: {error}. {cure}") from None


def prepare(
    dataset: Dataset, data_dir: Path, archives: Path | None = None, allow_other_data: bool = False
) -> Prepared:
    """Makes the set unless a sound one is there. `archives` holds raw files, for use offline."""
    folder = dataset.folder(data_dir)
    with files.storing(folder), _locked(folder):
        if dataset.is_prepared(data_dir):
            try:
                return _reuse(dataset, data_dir, archives)
            except DamagedFileError:
                logging.warning("%s is damaged, and will be prepared again.", folder)
        _require_disk(dataset, folder.parent)
        work = folder.with_name(f".{folder.name}{files.PARTIAL_SUFFIX}")
        shutil.rmtree(work, ignore_errors=True)
        (staged := work / "prepared").mkdir(parents=True)
        try:
            raw = _raw_folder(dataset, data_dir, archives, work)
            checksums = _source_checksums(dataset, raw)
            expected = _check_sources(dataset, raw, checksums, allow_other_data)
            manifest = {
                "format_version": FORMAT_VERSION,
                "credit": dataset.credit if expected else "unknown: not the published files",
                "generated": dataset.generate is not None,
                "expected_sources": expected,
                "sources": checksums,
                "examples": dataset.build(raw, staged),
                "files": _describe_files(staged),
            }
            files.write_json(staged / _MANIFEST, manifest)
            if folder.exists():
                folder.rename(work / "replaced")
            staged.rename(folder)
            files.sync(folder.parent)
        finally:
            shutil.rmtree(work, ignore_errors=True)
    return verify(dataset, data_dir, checksums=False)


def _reuse(dataset: Dataset, data_dir: Path, archives: Path | None) -> Prepared:
    """The set that is there, provided that it was made from the files now asked for."""
    prepared = verify(dataset, data_dir)
    wanted = (
        _source_checksums(dataset, archives)
        if archives
        else {source.name: source.sha256 for source in dataset.sources}
    )
    if files.read_json(prepared.folder / _MANIFEST)["sources"] != wanted:
        raise InputError(
            f"{prepared.folder} was prepared from other files. Remove it, or choose another "
            "--data_dir."
        )
    return prepared


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Ranks and jobs that need the same set wait for whichever came first."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f".{folder.name}.lock").open("a") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        yield


def _require_disk(dataset: Dataset, folder: Path) -> None:
    needed = dataset.disk_bytes + sum(source.size for source in dataset.sources)
    logging.info(
        "Preparing %s (%s); it needs %.1f MB of disk.", dataset.name, dataset.scale, needed / 1e6
    )
    if (free := shutil.disk_usage(folder).free) < needed:
        raise InputError(
            f"{folder} has {free / 1e6:.1f} MB free, but {dataset.name} needs {needed / 1e6:.1f}. "
            "Make room, or choose another --data_dir."
        )


def _raw_folder(dataset: Dataset, data_dir: Path, archives: Path | None, work: Path) -> Path:
    if dataset.generate:
        (raw := work / "raw").mkdir()
        dataset.generate(raw)
        return raw
    if archives:
        return archives
    raw = data_dir / _ROOT / dataset.name / "downloads"
    for source in dataset.sources:
        download(source, raw)
    return raw


def _source_checksums(dataset: Dataset, raw: Path) -> dict[str, str]:
    if missing := [source.name for source in dataset.sources if not (raw / source.name).is_file()]:
        raise InputError(f"--archives: {raw} lacks {', '.join(missing)}.")
    return {source.name: sha256(raw / source.name) for source in dataset.sources}


def _check_sources(
    dataset: Dataset, raw: Path, checksums: dict[str, str], allow_other_data: bool
) -> bool:
    for source in dataset.sources:
        if checksums[source.name] == source.sha256:
            continue
        if allow_other_data:
            return False
        raise InputError(
            f"{raw / source.name} has SHA-256 {checksums[source.name]}, not {source.sha256}. "
            "Replace it. If it is other data in the same format, pass --allow_other_data; "
            "results will then be marked unofficial."
        )
    return True


def _describe_files(folder: Path) -> dict[str, Any]:
    sizes = {path: path.stat().st_size for path in sorted(folder.rglob("*")) if path.is_file()}
    described = {}
    with byte_progress("Checksums", sum(sizes.values())) as advance:
        for path, size in sizes.items():
            files.sync(path)
            described[path.relative_to(folder).as_posix()] = {"bytes": size, "sha256": sha256(path)}
            advance(size)
    return described
