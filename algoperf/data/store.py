"""Prepared data sets: folders that are whole, checksummed and versioned, or else absent."""

import contextlib
import dataclasses
import fcntl
import hashlib
import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from absl import logging
from rich import filesize

from algoperf import files
from algoperf.data import stream
from algoperf.data.builder import Builder, stamp_of, worker_count
from algoperf.data.downloads import GatedFile, Source, download, sha256
from algoperf.errors import DamagedFileError, InputError, require_format

FORMAT_VERSION = 1
_ROOT = "algoperf_data"
_MANIFEST = "manifest.json"
_UNPACKED = "unpacked files"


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
    """Whether it is the published data, as far as checksums, or else counts, can tell."""
    fingerprint: str
    """Changes with the content of any prepared file."""
    by_reference: bool = False
    """Whether `folder` is in the layout of the benchmark's own set-up, rather than ours."""
    companions: Mapping[str, Path] = dataclasses.field(default_factory=dict)
    """What a run reads besides, and may be told to find elsewhere."""


def in_place(folder: Path, examples: dict[str, int], is_published: bool, mark: str) -> Prepared:
    """Describes a folder of the benchmark's own set-up, whose fingerprint is `mark`."""
    return Prepared(folder, examples, False, is_published, mark, by_reference=True)


class Reference(NamedTuple):
    """How to use what the benchmark's own set-up left. Its folder is only ever read."""

    find: Callable[[Path], Path | None]
    """Looks for that folder in a --data_dir. It is quick."""
    adopt: Callable[[Path], Prepared]
    """Checks and counts what the folder holds, which may take minutes."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dataset:
    """How to make, or find, one data set at one scale."""

    name: str = ""
    scale: str = "full"
    edition: str = ""
    """Tells apart the sets of one scale."""
    description: str
    credit: str
    disk_bytes: int
    build: Callable[[Builder], dict[str, int]]
    """Turns raw files into prepared ones, and returns the number of examples in each split."""
    sources: tuple[Source, ...] = ()
    generate: Callable[[Path], None] | None = None
    """Fills a folder with raw files, where there are no `sources`."""
    unpacked: Callable[[Path], Iterable[Path]] | None = None
    """Lists the raw files in a folder that `build` takes in place of absent `sources`."""
    listed: Callable[[], Iterable[Source]] | None = None
    """Asks the host for sources that only it can list. In a local folder they are `unpacked`."""
    reference: Reference | None = None
    add_companions: Callable[[Prepared, Locations], Prepared] | None = None
    """Checks what else a run reads, such as a tokenizer, and makes the fingerprint cover it."""
    related: tuple["Dataset", ...] = ()
    """The companions that are prepared under names of their own."""

    @property
    def key(self) -> str:
        """What `data.set` and `--set` call it."""
        return self.edition or self.scale

    def folder(self, data_dir: Path) -> Path:
        return data_dir / _ROOT / self.name / "_".join(filter(None, (self.scale, self.edition)))

    def is_prepared(self, data_dir: Path) -> bool:
        return (self.folder(data_dir) / _MANIFEST).is_file()

    def adopted(self, data_dir: Path) -> Prepared | None:
        if self.reference and (folder := self.reference.find(data_dir)):
            return self.reference.adopt(folder)
        return None

    def is_present(self, data_dir: Path) -> bool:
        return self.is_prepared(data_dir) or bool(self.reference and self.reference.find(data_dir))

    def prepare_command(self, data_dir: Path) -> str:
        which = "" if self.key == "full" else f" --set={self.key}"
        command = (
            f"algoperf data prepare {self.name}{which} --data_dir={shlex.quote(str(data_dir))}"
        )
        is_gated = any(isinstance(source, GatedFile) for source in self.sources)
        return f"{command} --archives=FOLDER" if is_gated else command


def fingerprint(*checksums: str) -> str:
    return hashlib.sha256(" ".join(checksums).encode()).hexdigest()[:16]


def fingerprint_of_sizes(paths: Iterable[Path]) -> str:
    """Uses only names and sizes, for files that are too large to read at each start."""
    return fingerprint(*(f"{path.name}:{path.stat().st_size}" for path in paths))


def open_prepared(dataset: Dataset, data_dir: Path) -> Prepared:
    """What a run reads. The small scales are prepared on first use; `full` never is."""
    if dataset.is_prepared(data_dir):
        return verify(dataset, data_dir, checksums=dataset.scale != "full")
    if adopted := dataset.adopted(data_dir):
        return adopted
    if dataset.scale != "full":
        return prepare(dataset, data_dir)
    raise InputError(
        f"{dataset.name} is not prepared in {data_dir}. Run `{dataset.prepare_command(data_dir)}`, "
        "or use --scale=mini, which fetches its own small data."
    )


def verify(dataset: Dataset, data_dir: Path, checksums: bool = True) -> Prepared:
    """Checks the size, and optionally the content, of each file against the manifest."""
    folder = dataset.folder(data_dir)
    hint = f"Run `{dataset.prepare_command(data_dir)}`."
    if not dataset.is_prepared(data_dir):
        raise InputError(f"{dataset.name} is not prepared in {data_dir}. {hint}")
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
        return Prepared(
            folder,
            manifest["examples"],
            manifest["generated"],
            manifest["expected_sources"],
            fingerprint(*(entry["sha256"] for entry in manifest["files"].values())),
        )
    except (ValueError, KeyError, DamagedFileError) as error:
        raise DamagedFileError(f"{folder} is damaged: {error}. {hint}") from None


def prepare(
    dataset: Dataset, data_dir: Path, archives: Path | None = None, allow_other_data: bool = False
) -> Prepared:
    """Makes the set unless a sound one is there. `archives` holds raw files, for use offline."""
    folder = dataset.folder(data_dir)
    work = folder.with_name(f".{folder.name}{files.PARTIAL_SUFFIX}")
    with files.storing(folder), _locked(folder):
        if dataset.is_prepared(data_dir):
            try:
                prepared = _reuse(dataset, data_dir, archives)
                shutil.rmtree(work, ignore_errors=True)  # A killed command may have left it.
                return prepared
            except DamagedFileError:
                logging.warning("%s is damaged, and will be prepared again.", folder)
        _require_disk(dataset, data_dir, work, downloads=archives is None)
        raw, checksums = _raw_files(dataset, data_dir, archives, work)
        as_published = _check_sources(dataset, raw, checksums, allow_other_data)
        builder = Builder(raw, work)
        try:
            examples = dataset.build(builder)
        except InputError as error:
            if builder.has_finished_parts():
                raise InputError(f"{error} What is prepared so far is kept, in {work}.") from None
            shutil.rmtree(work)
            raise
        if _UNPACKED in checksums or not all(source.sha256 for source in dataset.sources):
            as_published &= builder.is_published_data
        manifest = {
            "format_version": FORMAT_VERSION,
            "credit": dataset.credit if as_published else "unknown: not the published files",
            "generated": dataset.generate is not None,
            "expected_sources": as_published,
            "sources": checksums,
            "examples": examples,
            "files": builder.describe_files(),
        }
        files.write_json(builder.folder / _MANIFEST, manifest)
        if folder.exists():
            shutil.rmtree(work / "replaced", ignore_errors=True)
            folder.rename(work / "replaced")
        builder.folder.rename(folder)
        files.sync(folder.parent)
        shutil.rmtree(work, ignore_errors=True)
    return verify(dataset, data_dir, checksums=False)


def converted(dataset: Dataset, folder: Path) -> Prepared:
    """`dataset`, prepared from its `unpacked` files in `folder`; and again if they change.

    The result is kept in the user's cache, since that folder is often shared and read-only.
    """
    assert dataset.unpacked
    key = fingerprint(repr(folder.resolve()), stamp_of(dataset.unpacked(folder)))
    cache = files.cache_folder() / "converted" / key
    if dataset.is_prepared(cache):
        with contextlib.suppress(DamagedFileError):
            return verify(dataset, cache, checksums=False)
    logging.info(
        "Reading through %s, once. The result stays in %s (XDG_CACHE_HOME).", folder, cache
    )
    return prepare(dataset, cache, folder, allow_other_data=True)


def _reuse(dataset: Dataset, data_dir: Path, archives: Path | None) -> Prepared:
    """The set that is there, provided that it was made from the files now asked for."""
    prepared = verify(dataset, data_dir)
    if prepared.expected_sources and not archives:
        return prepared  # It may come from unpacked files, which have no published checksums.
    wanted = _local_checksums(dataset, archives) if archives else _published_checksums(dataset)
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


def _downloads_folder(dataset: Dataset, data_dir: Path) -> Path:
    return data_dir / _ROOT / dataset.name / "downloads"


def _require_disk(dataset: Dataset, data_dir: Path, work: Path, downloads: bool) -> None:
    """Local files may be any share of the set, so for them a lack of room is only a warning."""
    needed, held = dataset.disk_bytes, list(work.rglob("*"))
    if downloads:
        needed += sum(source.size for source in dataset.sources)
        held += _downloads_folder(dataset, data_dir).glob("*")
    size = filesize.decimal(needed)
    logging.info("Preparing %s (%s); it needs %s of disk.", dataset.name, dataset.scale, size)
    needed -= sum(path.stat().st_size for path in held if path.is_file())
    if (free := shutil.disk_usage(work.parent).free) >= needed:
        return
    problem = (
        f"{work.parent} has {filesize.decimal(free)} free, but the whole of {dataset.name} needs "
        f"{filesize.decimal(needed)} more."
    )
    if downloads:
        raise InputError(f"{problem} Make room, or choose another --data_dir.")
    logging.warning(problem)


def _raw_files(
    dataset: Dataset, data_dir: Path, archives: Path | None, work: Path
) -> tuple[Path, dict[str, str]]:
    """Fetches or generates the raw files, and returns their folder and their checksums."""
    if dataset.generate:
        shutil.rmtree(work, ignore_errors=True)
        (raw := work / "raw").mkdir(parents=True)
        dataset.generate(raw)
        return raw, {}
    if archives:
        return archives, _local_checksums(dataset, archives)
    raw = _downloads_folder(dataset, data_dir)
    for source in (*dataset.sources, *(dataset.listed() if dataset.listed else ())):
        download(source, raw)
    return raw, _published_checksums(dataset)


def _published_checksums(dataset: Dataset) -> dict[str, str]:
    return {source.name: source.sha256 for source in dataset.sources}


def _local_checksums(dataset: Dataset, raw: Path) -> dict[str, str]:
    present = [raw / source.name for source in dataset.sources if (raw / source.name).is_file()]
    missing = [source.name for source in dataset.sources if raw / source.name not in present]
    checksums = {}
    if missing or dataset.listed:
        loose = sorted(dataset.unpacked(raw)) if dataset.unpacked else []
        if not (dataset.unpacked and (loose or present)):
            raise InputError(f"--archives: {raw} lacks {', '.join(missing)}.")
        listing = (f"{path.relative_to(raw)}:{path.stat().st_size}" for path in loose)
        checksums[_UNPACKED] = fingerprint(*listing)
    digests = stream.prefetched(sha256, present, worker_count())
    return checksums | {path.name: digest for path, digest in zip(present, digests, strict=True)}


def _check_sources(
    dataset: Dataset, raw: Path, checksums: dict[str, str], allow_other_data: bool
) -> bool:
    for source in dataset.sources:
        if source.sha256 in ("", checksums.get(source.name, source.sha256)):
            continue
        if allow_other_data:
            return False
        raise InputError(
            f"{raw / source.name} has SHA-256 {checksums[source.name]}, not {source.sha256}. "
            "Replace it. If it is other data in the same format, pass --allow_other_data; "
            "results will then be marked unofficial."
        )
    return True
