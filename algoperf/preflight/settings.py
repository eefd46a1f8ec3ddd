"""The settings of `algoperf check`. Its flags and its `--help` are made from these fields."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

from algoperf.flag_fields import Group, Settings, split_names
from algoperf.harness.settings import RunSettings
from algoperf.rules import FRAMEWORKS, TUNING_RULESETS

_WHAT, _OF_RUN = Group("What to check"), Group("As in `algoperf run`")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckSettings(Settings):
    framework: str | None = _WHAT.flag(
        None,
        "Checks in this framework only. The default is each one that the submission supports.",
        choices=FRAMEWORKS,
    )
    workloads: str | None = _WHAT.flag(
        None,
        "Lists the workloads to check on, as names or YAML files separated by commas. The default "
        "is all bundled workloads, without their variants.",
    )
    tuning_ruleset: str | None = _WHAT.flag(
        None,
        "Selects the ruleset. The default is self if there is nothing to tune, or else external.",
        choices=TUNING_RULESETS,
    )
    data_dir: str | None = _WHAT.flag(
        None, "Keeps the generated data in this folder. By default, the data is deleted afterwards."
    )

    submission_path: str | None = _OF_RUN.like(RunSettings, "submission_path")
    optimizer: str | None = _OF_RUN.like(RunSettings, "optimizer")
    tuning_search_space: str | None = _OF_RUN.like(RunSettings, "tuning_search_space")
    hparams: str | Mapping[str, Any] | None = _OF_RUN.like(RunSettings, "hparams")
    rules: str = _OF_RUN.like(RunSettings, "rules")
    micro_batches: int = _OF_RUN.like(RunSettings, "micro_batches")
    pmap: bool | None = _OF_RUN.like(RunSettings, "pmap")

    def __post_init__(self) -> None:
        if isinstance(self.workloads, Iterable) and not isinstance(self.workloads, str):
            self._set("workloads", ",".join(map(os.fspath, self.workloads)))
        super().__post_init__()

    @property
    def named_workloads(self) -> list[str]:
        return list(split_names(self.workloads or ""))

    def for_run(self, framework: str, workload: str, **others: Any) -> RunSettings:
        shared = self.values_in(_OF_RUN)
        shared["tuning_ruleset"] = self.tuning_ruleset or "external"
        return RunSettings(framework=framework, workload=workload, **shared | others)
