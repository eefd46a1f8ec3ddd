"""Every setting of a run, once: the flags and `--help` are made from these fields."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from algoperf.errors import InputError, require_choice
from algoperf.flag_fields import paths_to_text, require_at_least, setting
from algoperf.harness.device_settings import DeviceSettings
from algoperf.rules import (
    DEFAULT_RULES,
    FRAMEWORK_OF_PACKAGE,
    FRAMEWORKS,
    RULES,
    SCALES,
    TUNING_RULESETS,
)

SPLITS = ("train", "validation", "test")

_WHAT, _TUNING, _STOP, _DATA = "What to run", "Tuning", "Evals and stopping", "Data"
_OUTPUT, _SAVE, _SPEED = "Output", "Checkpoints", "Speed and diagnosis"


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(DeviceSettings):
    framework: str = setting(_WHAT, str, "", "pytorch or jax. Required.")
    workload: str = setting(
        _WHAT, str, "", "A name, such as mnist, or a definition's YAML file. Required."
    )
    submission_path: str | None = setting(
        _WHAT,
        str,
        None,
        "A submission's file or folder, or a bundled name (see `algoperf list`). Without it, the "
        "bundled NAdamW runs.",
    )
    optimizer: str | None = setting(
        _WHAT,
        str,
        None,
        "In place of a submission: torch.optim.AdamW, optax.lion, any importable class or "
        "factory, or FILE.py:NAME.",
    )
    scale: str = setting(
        _WHAT, str, "full", "full (official), mini (small real data) or smoke (a few steps)."
    )
    rules: str = setting(_WHAT, str, DEFAULT_RULES, f"The rules version: {', '.join(RULES)}.")
    config: Sequence[str] = setting(
        _WHAT,
        list,
        (),
        "Overrides a field of the workload, as in model.width=256. Repeatable. The run becomes "
        "unofficial.",
    )

    tuning_ruleset: str = setting(
        _TUNING, str, "external", "external (a search space) or self (none, and a longer budget)."
    )
    tuning_search_space: str | None = setting(
        _TUNING,
        str,
        None,
        "A JSON file of ranges or points. Bundled algorithms have their own; `none` leaves it out.",
    )
    hparams: str | Mapping[str, Any] | None = setting(
        _TUNING,
        str,
        None,
        "Hyperparameters for every trial, as in lr=1e-3,weight_decay=0.1; or a JSON object, or "
        "its file. The search space sets the others.",
    )
    num_tuning_trials: int = setting(_TUNING, int, 1, "How many points to try.")
    hparam_start_index: int | None = setting(
        _TUNING, int, None, "The first point that this job runs, counted from 0."
    )
    hparam_end_index: int | None = setting(_TUNING, int, None, "The point that it stops before.")
    rng_seed: int | None = setting(
        _TUNING, int, None, "Any integer. Decides points, weights and data. Drawn if not given."
    )

    max_global_steps: int | None = setting(_STOP, int, None, "Stops a trial after so many steps.")
    max_epochs: float | None = setting(
        _STOP, float, None, "Or after the steps that cover the training set so many times."
    )
    max_time_sec: float | None = setting(_STOP, float, None, "Or once its clock has passed this.")
    stop_at_validation_target: bool = setting(
        _STOP, bool, False, "Does not wait for the test target. The score is the same."
    )
    eval_splits: str = setting(
        _STOP,
        str,
        ",".join(SPLITS),
        "Which splits an eval covers. Leaving out test implies --stop_at_validation_target.",
    )
    count_passes: bool = setting(
        _STOP, bool, False, "Logs the examples that went through the model, as model_examples."
    )
    skip_evals: bool = setting(_STOP, bool, False, "Trains with no evals, so with no score.")

    data_dir: str = setting(_DATA, str, "~/data", "Where prepared data lies.")
    imagenet_v2_data_dir: str | None = setting(_DATA, str, None, "For the ImageNet workloads only.")
    librispeech_tokenizer_vocab_path: str = setting(
        _DATA, str, "", "For the LibriSpeech workloads only."
    )
    pytorch_eval_num_workers: int = setting(
        _DATA, int, 0, "Threads that load eval batches, in either framework."
    )

    experiment_dir: str = setting(_OUTPUT, str, "experiments", "The folder of all experiments.")
    experiment_name: str | None = setting(
        _OUTPUT, str, None, "A folder within it; may hold '/'. Without it, the submission's name."
    )
    append_timestamp: bool = setting(_OUTPUT, bool, False, "Adds the date and time to the name.")
    overwrite: bool = setting(_OUTPUT, bool, False, "Deletes the trials that are already there.")
    use_wandb: bool = setting(_OUTPUT, bool, False, "Also logs to Weights & Biases.")

    resume_last_run: bool = setting(
        _SAVE, bool, False, "Skips finished trials, and continues the others where they stopped."
    )
    allow_code_change: bool = setting(
        _SAVE,
        bool,
        False,
        "Goes on although your code or a package has changed, as when you have only mended a "
        "crash. The results record both versions.",
    )
    save_checkpoints: bool = setting(_SAVE, bool, True, "Saves after each eval, and at the end.")
    checkpoint_period_sec: float = setting(
        _SAVE, float, 0.0, "Saves no more often than this, even on a signal, except at the end."
    )
    save_intermediate_checkpoints: bool | None = setting(
        _SAVE,
        bool,
        None,
        "Keeps them all; if false, only the last of a finished trial. If not given: the last two.",
    )

    micro_batches: int = setting(
        _SPEED,
        int,
        1,
        "Takes each step's gradient in so many parts, to save memory. For bundled and wrapped "
        "optimizers.",
    )
    pmap: bool | None = setting(
        _SPEED,
        bool,
        None,
        "Gives weights and batches a leading device axis, for an older JAX submission. If not "
        "given: when its code uses jax.pmap.",
    )
    torch_compile: bool | None = setting(
        _SPEED,
        bool,
        None,
        "Compiles the model and the loss, where the workload allows. If not given: on a GPU at "
        "full scale.",
    )
    set_pytorch_max_split_size: bool = setting(
        _SPEED, bool, False, "Keeps CUDA's allocator from splitting blocks above 256 MB."
    )
    profile: bool = setting(_SPEED, bool, False, "Reports where each trial's time went.")
    capture_jax_trace: bool = setting(
        _SPEED, bool, False, "Writes a JAX profiler trace into each trial's folder."
    )

    def __post_init__(self) -> None:
        paths_to_text(self)
        if isinstance(self.config, str):
            object.__setattr__(self, "config", (self.config,))
        if not self.framework and self.optimizer:
            evident = FRAMEWORK_OF_PACKAGE.get(self.optimizer.partition(".")[0], "")
            object.__setattr__(self, "framework", evident)
        self._check_choices()
        self._check_numbers()
        self._check_combinations()
        self._check_devices(self.framework)

    @property
    def algorithm(self) -> str:
        return self.optimizer or self.submission_path or "nadamw"

    @property
    def splits(self) -> tuple[str, ...]:
        chosen = [name.strip() for name in self.eval_splits.split(",")]
        for name in chosen:
            require_choice("--eval_splits entry", name, SPLITS)
        return tuple(split for split in SPLITS if split in chosen)

    @property
    def waits_for_test_target(self) -> bool:
        return "test" in self.splits and not self.stop_at_validation_target

    @property
    def is_split_job(self) -> bool:
        return self.hparam_start_index is not None or self.hparam_end_index is not None

    @property
    def overrides(self) -> dict[str, str]:
        for entry in self.config:
            if "=" not in entry:
                raise InputError(
                    f"--config takes field=value, as in model.width=256, not {entry!r}."
                )
        return {key.strip(): value for key, _, value in (e.partition("=") for e in self.config)}

    def _check_choices(self) -> None:
        if not self.framework or not self.workload:
            raise InputError(
                "--framework and --workload are required, as in "
                "--framework=pytorch --workload=mnist --scale=mini. See --help."
            )
        require_choice("--framework", self.framework, FRAMEWORKS)
        require_choice("--scale", self.scale, SCALES)
        require_choice("--rules", self.rules, RULES)
        require_choice("--tuning_ruleset", self.tuning_ruleset, TUNING_RULESETS)
        if "validation" not in self.splits:
            raise InputError("--eval_splits must include validation. For none, use --skip_evals.")

    def _check_numbers(self) -> None:
        require_at_least(self, num_tuning_trials=1, max_global_steps=1, micro_batches=1)
        require_at_least(self, hparam_start_index=0, hparam_end_index=1, pytorch_eval_num_workers=0)
        require_at_least(self, checkpoint_period_sec=0)
        for name in ("max_epochs", "max_time_sec"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"--{name} must be above 0, not {value}.")

    def _check_combinations(self) -> None:
        if self.overwrite and self.resume_last_run:
            raise InputError("Choose either --overwrite or --resume_last_run.")
        if self.optimizer and self.submission_path:
            raise InputError("Choose either --optimizer or --submission_path.")
        for flag in ("tuning_search_space", "hparams"):
            if self.tuning_ruleset == "self" and getattr(self, flag):
                raise InputError(f"--tuning_ruleset=self takes no --{flag}. Drop either.")
        if self.pmap and self.framework != "jax":
            raise InputError("--pmap is for --framework=jax. Drop either.")
        name = PurePath(self.experiment_name or "default")
        if name.is_absolute() or ".." in name.parts or not name.parts:
            raise InputError(
                f"--experiment_name={self.experiment_name} must name a folder inside "
                "--experiment_dir: no leading '/', and no '..'."
            )
