"""The settings of a calibration: the flags and `--help` are made from these."""

import dataclasses
import os

from algoperf.comparison.settings import CompareSettings
from algoperf.errors import InputError
from algoperf.flag_fields import paths_to_text, require_at_least, setting, setting_of
from algoperf.harness.settings import RunSettings

_WHAT, _HOW = "What to calibrate", "How to run"


@dataclasses.dataclass(frozen=True, kw_only=True)
class CalibrateSettings:
    workload: str = setting(_WHAT, str, "", "As the argument: a name, or a definition's YAML file.")
    framework: str | None = setting(
        _WHAT,
        str,
        None,
        "pytorch or jax. If not given: the first that is installed and can run it.",
    )
    baseline: str = setting(_WHAT, str, "nadamw", "The algorithm that sets the target.")
    trials: int | None = setting(_WHAT, int, None, "The most tuning trials. If not given: 10.")
    trial_sec: float | None = setting(
        _WHAT, float, None, "Halves the budget while a trial takes longer, evals and all."
    )
    attempts: int = setting(_WHAT, int, 5, "Budgets to try: the definition's, then shorter ones.")
    seeds: int = setting(_WHAT, int, 5, "Fresh seeds from whose curves the target is taken.")
    rng_seed: int = setting(_WHAT, int, 0, "Decides all seeds.")
    write: bool = setting(_WHAT, bool, False, "Puts a result that passes into the definition.")

    experiment_dir: str = setting(_HOW, str, "experiments/calibrate", "Where the trials go.")
    jobs: int = setting(_HOW, int, 1, "Trials at a time, each on cores and GPUs of its own.")
    gpus_per_trial: int | None = setting(_HOW, int, None, "If not given: 1 where there are GPUs.")
    hang_sec: int = setting_of(CompareSettings, "hang_sec", _HOW)
    data_dir: str = setting_of(RunSettings, "data_dir", _HOW)

    def __post_init__(self) -> None:
        paths_to_text(self)
        if not self.workload:
            raise InputError("Name a workload, as in `algoperf calibrate mine.yaml`.")
        require_at_least(self, trial_sec=0.001, attempts=1, seeds=3)
        self.for_comparison("any")

    def for_comparison(self, workload_name: str) -> CompareSettings:
        shared = "framework", "trials", "rng_seed", "jobs", "gpus_per_trial", "hang_sec", "data_dir"
        return CompareSettings(
            algorithms=[self.baseline],
            workloads=[self.workload],
            experiment_dir=os.path.join(self.experiment_dir, workload_name),
            **{name: getattr(self, name) for name in shared},
        )
