"""`comparison.json`: what a comparison asked, so that scoring its folder gives the same answer."""

import dataclasses
from pathlib import Path

from algoperf.rules import ADAPTIVE
from algoperf.runlog import versioned
from algoperf.runlog.layout import MANIFEST

FORMAT_VERSION = 1
WRITE_IT_AGAIN = "Run the comparison's command to write it again."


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


def write(root: Path, manifest: Manifest) -> None:
    versioned.write(root / MANIFEST, FORMAT_VERSION, vars(manifest))


def read(root: Path) -> Manifest | None:
    return versioned.load(root / MANIFEST, FORMAT_VERSION, Manifest, WRITE_IT_AGAIN)
