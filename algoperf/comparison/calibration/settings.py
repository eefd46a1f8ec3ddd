"""The settings of `algoperf calibrate`. Its flags and its `--help` are made from these fields."""

import dataclasses
import os

from algoperf.comparison.settings import CompareSettings
from algoperf.errors import InputError
from algoperf.flag_fields import Group, Settings
from algoperf.rules import FRAMEWORKS

_WHAT, _HOW = Group("What to calibrate"), Group("How to run")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CalibrateSettings(Settings):
    workload: str = _WHAT.flag("", "Names the workload, instead of the argument WORKLOAD.")
    framework: str | None = _WHAT.flag(
        None,
        "Names the framework. The default is the first installed one that can run the workload.",
        choices=FRAMEWORKS,
    )
    baseline: str = _WHAT.flag("nadamw", "Names the algorithm whose results set the target.")
    trials: int | None = _WHAT.flag(None, "Limits the tuning trials (10 by default).", at_least=1)
    trial_sec: float | None = _WHAT.flag(
        None, "Halves the budget until a trial with its evals fits in N seconds.", at_least=0.001
    )
    attempts: int = _WHAT.flag(
        5, "Tries up to N budgets: first the definition's, and then shorter ones.", at_least=1
    )
    seeds: int = _WHAT.flag(5, "Takes the target from the curves of N new seeds.", at_least=3)
    rng_seed: int = _WHAT.flag(0, "Seeds the calibration.")
    write: bool = _WHAT.flag(False, "Writes the target and the budget into the definition's file.")

    experiment_dir: str = _HOW.flag("experiments/calibrate", "Names the folder for the logs.")
    jobs: int = _HOW.flag(1, "Runs N trials at a time, each on its own cores and GPUs.", at_least=1)
    gpus_per_trial: int | None = _HOW.flag(
        None, "Gives each trial N GPUs. The default is 1 if this machine has GPUs.", at_least=0
    )
    hang_sec: int = _HOW.like(CompareSettings, "hang_sec")
    data_dir: str = _HOW.like(CompareSettings, "data_dir")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.workload:
            raise InputError("Name a workload, as in `algoperf calibrate mine.yaml`.")

    def for_comparison(self, workload_name: str) -> CompareSettings:
        shared = "framework", "trials", "rng_seed", "jobs", "gpus_per_trial", "hang_sec", "data_dir"
        return CompareSettings(
            algorithms=[self.baseline],
            workloads=[self.workload],
            experiment_dir=os.path.join(self.experiment_dir, workload_name),
            **{name: getattr(self, name) for name in shared},
        )
