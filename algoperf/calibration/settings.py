"""The settings of a calibration: the flags and `--help` are made from these."""

import dataclasses

from algoperf.errors import InputError, require_choice
from algoperf.flag_fields import paths_to_text, require_at_least, setting, setting_of
from algoperf.harness.settings import RunSettings
from algoperf.rules import FRAMEWORKS
from algoperf.studies.settings import CompareSettings

_WHAT, _HOW = "What to calibrate", "How to run"


@dataclasses.dataclass(frozen=True, kw_only=True)
class CalibrateSettings:
    workload: str = setting(_WHAT, str, "", "As the argument: a name, or a definition's YAML file.")
    framework: str | None = setting(
        _WHAT, str, None, "pytorch or jax. If not given: all that are installed and can run it."
    )
    trial_sec: float = setting(_WHAT, float, 30.0, "The most that a trial may take, evals and all.")
    attempts: int = setting(
        _WHAT, int, 5, "Budgets to try: the definition's, half, twice, a quarter, and so on."
    )
    seeds: int = setting(_WHAT, int, 5, "Fresh seeds on which the target is put to the proof.")
    rng_seed: int = setting(_WHAT, int, 0, "The first seed. The others follow it.")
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
        require_choice("--framework", self.framework or FRAMEWORKS[0], FRAMEWORKS)
        require_at_least(self, trial_sec=0.001, attempts=1, seeds=3)
        require_at_least(self, jobs=1, gpus_per_trial=0, hang_sec=1)
