"""How much main memory is free, and a limit that makes an allocation fail instead of the host."""

import contextlib
import re
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

GIB = 2**30
_SHARE_OF_FREE = 0.9
_EXHAUSTED = re.compile(r"can't allocate memory|out of memory|RESOURCE_EXHAUSTED|bad_alloc", re.I)
# For each version of cgroups: its folder, and the names of the limit, the use, and the file cache.
_CGROUPS = {
    "": ("", "memory.max", "memory.current", "inactive_file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def usable(root: Path = Path("/")) -> int | None:
    """The bytes that a measurement may take, or None on a system that does not tell."""
    if sys.platform != "linux":
        return None
    free = 1024 * _field(root / "proc/meminfo", "MemAvailable")
    return int(_SHARE_OF_FREE * min([free, *_free_in_cgroups(root)]))


@contextlib.contextmanager
def limited_to(room: int | None) -> Iterator[None]:
    """Lets this process allocate so many bytes more. It then gets an error, and is not killed."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if room and sys.platform == "linux":
        limit = 1024 * _field(Path("/proc/self/status"), "VmData") + room
        finite = (each for each in before if each != resource.RLIM_INFINITY)
        resource.setrlimit(resource.RLIMIT_DATA, (min([limit, *finite]), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def is_exhausted(error: BaseException | None) -> bool:
    if error is None:
        return False
    is_itself = isinstance(error, MemoryError) or bool(_EXHAUSTED.search(str(error)))
    return is_itself or is_exhausted(error.__cause__)


def in_words(size: float) -> str:
    if size >= GIB:
        return f"{size / GIB:.1f} GiB"
    return f"{size / 2**20:.1f} MiB" if size >= 2**20 else f"{size / 2**10:.1f} KiB"


def _free_in_cgroups(root: Path) -> Iterator[int]:
    """A container or a Slurm job may have far less than its host."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controller, place = line.split(":", 2)
        if controller not in _CGROUPS:
            continue
        mount, limit, used, cache = _CGROUPS[controller]
        own = Path(place.lstrip("/"))
        for group in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / mount / group
            with contextlib.suppress(OSError, ValueError):  # It has no limit.
                left = int((folder / limit).read_text()) - int((folder / used).read_text())
                yield left + _field(folder / "memory.stat", cache)


def _field(path: Path, name: str) -> int:
    found = re.search(rf"^{name}:?\s+(\d+)", path.read_text(), re.MULTILINE)
    return int(found[1]) if found else 0
