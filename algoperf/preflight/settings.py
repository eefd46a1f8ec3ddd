"""The settings of a check: the flags and `--help` are made from these fields."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from algoperf.errors import require_choice
from algoperf.flag_fields import paths_to_text, setting, setting_of
from algoperf.harness.settings import RunSettings
from algoperf.rules import FRAMEWORKS

_WHAT, _HOW = "What to check", "As in `algoperf run`"


def _of_run(name: str) -> Any:
    return setting_of(RunSettings, name, _HOW)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckSettings:
    framework: str | None = setting(
        _WHAT, str, None, "pytorch or jax. If not given: each that the submission is written for."
    )
    workloads: str | None = setting(
        _WHAT,
        str,
        None,
        "Names or definitions' YAML files, with commas. If not given: all, without variants.",
    )
    tuning_ruleset: str | None = setting(
        _WHAT, str, None, "external or self. If not given: self if there is nothing to tune."
    )
    data_dir: str | None = setting(
        _WHAT, str, None, "Where to keep the generated data. If not given, it is not kept."
    )

    submission_path: str | None = _of_run("submission_path")
    optimizer: str | None = _of_run("optimizer")
    tuning_search_space: str | None = _of_run("tuning_search_space")
    hparams: str | Mapping[str, Any] | None = _of_run("hparams")
    rules: str = _of_run("rules")
    micro_batches: int = _of_run("micro_batches")
    pmap: bool | None = _of_run("pmap")

    def __post_init__(self) -> None:
        paths_to_text(self)
        if not isinstance(self.workloads, str | None):
            object.__setattr__(self, "workloads", ",".join(map(os.fspath, self.workloads)))
        if self.framework is not None:
            require_choice("--framework", self.framework, FRAMEWORKS)

    @property
    def named_workloads(self) -> list[str]:
        names = map(str.strip, (self.workloads or "").split(","))
        return list(dict.fromkeys(filter(None, names)))

    def for_run(self, framework: str, workload: str, **others: Any) -> RunSettings:
        shared = {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(self)
            if field.metadata["topic"] == _HOW
        }
        shared["tuning_ruleset"] = self.tuning_ruleset or "external"
        return RunSettings(framework=framework, workload=workload, **shared | others)
