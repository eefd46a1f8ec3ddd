"""The settings of `algoperf cost`. Its flags and its `--help` are made from these fields."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from algoperf.comparison.settings import CompareSettings
from algoperf.errors import InputError
from algoperf.flag_fields import Group, Settings
from algoperf.harness.settings import RunSettings

_WHAT, _HOW = Group("What to measure"), Group("How to measure")
_OF_RUN = Group("As in `algoperf run`")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CostSettings(Settings):
    algorithms: Sequence[str] = _WHAT.like(CompareSettings, "algorithms")
    workloads: Sequence[str] = _WHAT.flag(
        (),
        "Lists the workloads, as names from `algoperf list` or YAML files. It is required.",
        commas=True,
    )
    framework: str | None = _WHAT.like(CompareSettings, "framework")
    hparams: Sequence[str] | Mapping[str, Any] = _WHAT.like(CompareSettings, "hparams")

    batch_size: int | None = _HOW.flag(
        None,
        "Times the forward and backward pass on N examples, and scales that time to each "
        "algorithm's batch. The default is the workload's batch, or a part of it if the whole "
        "takes more than two seconds or does not fit in memory.",
        at_least=1,
    )
    period: int | None = _HOW.flag(
        None,
        "Says after how many steps the algorithms' work repeats. The first N steps are not timed, "
        "and the update is averaged over a multiple of N. The default follows hyperparameters such "
        "as precondition_frequency, and is at least 100 for an algorithm that is not bundled.",
        at_least=1,
    )
    memory_gib: float | None = _HOW.flag(
        None, "Uses at most N GiB of main memory on a CPU. The default is what is free.", above=0
    )
    engine: str = _HOW.flag(
        "auto", "Selects the device. auto takes a GPU if there is one.", choices=("auto", "cpu")
    )

    rules: str = _OF_RUN.like(RunSettings, "rules")
    config: Sequence[str] = _OF_RUN.like(RunSettings, "config")
    precision: str | None = _OF_RUN.like(RunSettings, "precision")
    torch_compile: bool | None = _OF_RUN.like(RunSettings, "torch_compile")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.algorithms and self.workloads):
            raise InputError(
                "Name the algorithms and the workloads, as in `algoperf cost adamw muon "
                "--workloads=ogbg`."
            )

    def for_run(self, framework: str, workload: str, **others: Any) -> RunSettings:
        shared = self.values_in(_OF_RUN) | others
        return RunSettings(framework=framework, workload=workload, engine=self.engine, **shared)
