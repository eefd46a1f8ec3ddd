"""`comparison.json`: what a comparison asked, so that scoring its folder gives the same answer."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from algoperf import files
from algoperf.errors import DamagedFileError, require_format
from algoperf.rules import ADAPTIVE
from algoperf.scoring.notes import shareable

FORMAT_VERSION = 1
_NAME = "comparison.json"
_T = TypeVar("_T")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Manifest:
    tuning_ruleset: str
    algorithms: list[str]
    """The baseline is first."""
    cost: str
    margin: float
    command: str
    trials: int
    studies: int
    is_finished: bool
    left_out: list[str]
    """The trials that an earlier comparison left in the folder, relative to it."""
    calibrations: dict[str, str]
    """For each workload that had no target, a sentence on what was taken."""

    @property
    def is_adaptive(self) -> bool:
        return self.tuning_ruleset == ADAPTIVE

    def shareable(self, root: Path) -> "Manifest":
        sentences = {name: shareable(text, root) for name, text in self.calibrations.items()}
        command = shareable(self.command, root)
        return dataclasses.replace(self, command=command, calibrations=sentences)


def write(root: Path, manifest: Manifest) -> None:
    files.write_json(root / _NAME, {"format_version": FORMAT_VERSION, **vars(manifest)})


def read(root: Path) -> Manifest | None:
    path = root / _NAME
    return read_versioned(path, FORMAT_VERSION, Manifest) if path.is_file() else None


def read_versioned(path: Path, newest: int, build: Callable[..., _T]) -> _T:
    content: dict[str, Any] = files.read_json(path)
    try:
        require_format(content.pop("format_version", None), newest, path)
        return build(**content)
    except (ValueError, TypeError, AttributeError) as error:
        raise DamagedFileError(
            f"{path} is damaged ({error}). The comparison's command writes it again."
        ) from None
