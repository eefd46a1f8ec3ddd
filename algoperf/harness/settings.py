"""The settings of `algoperf run`. Its flags and its `--help` are made from these fields."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from algoperf.errors import InputError, require_choice
from algoperf.flag_fields import Group, split_names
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

_WHAT, _TUNING, _STOP = Group("What to run"), Group("Tuning"), Group("Evals and stopping")
_DATA, _OUTPUT, _SAVE = Group("Data"), Group("Output"), Group("Checkpoints")
_SPEED = Group("Speed and diagnosis")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(DeviceSettings):
    framework: str = _WHAT.flag(
        "", "Names the framework. It is required, unless --optimizer shows it.", choices=FRAMEWORKS
    )
    workload: str = _WHAT.flag(
        "",
        "Names the workload, which is a model with its data set, loss and target. Give a name "
        "from `algoperf list`, such as mnist, or a definition's YAML file. It is required.",
    )
    submission_path: str | None = _WHAT.flag(
        None,
        "Names the submission, which is the training algorithm. Give its file, its folder, or a "
        "name from `algoperf list`. The default is the bundled NAdamW.",
    )
    optimizer: str | None = _WHAT.flag(
        None,
        "Trains with a plain optimizer instead of a submission. Give a class or function that can "
        "be imported, such as torch.optim.AdamW or optax.lion, or FILE.py:NAME.",
    )
    scale: str = _WHAT.flag(
        "full",
        "Sets the size of the workload. full is the official size, mini trains a small model on "
        "a laptop, and smoke takes a few steps on generated data.",
        choices=SCALES,
    )
    rules: str = _WHAT.flag(
        DEFAULT_RULES, "Selects the version of the benchmark's rules and budgets.", choices=RULES
    )
    config: Sequence[str] = _WHAT.flag(
        (),
        "Changes a field of the workload, as in model.width=256. The results are then unofficial.",
        assigns="field=value, as in model.width=256",
    )

    tuning_ruleset: str = _TUNING.flag(
        "external",
        "Selects the ruleset. external tries hyperparameters from a search space. self runs one "
        "trial with no hyperparameters, and gives it a longer budget.",
        choices=TUNING_RULESETS,
    )
    tuning_search_space: str | None = _TUNING.flag(
        None,
        "Names a JSON file with ranges or points of hyperparameters. Bundled algorithms have "
        "their own search space; give `none` to run without it.",
    )
    hparams: str | Mapping[str, Any] | None = _TUNING.flag(
        None,
        "Fixes hyperparameters for every trial, as in lr=1e-3,weight_decay=0.1. You can also give "
        "a JSON object or a JSON file. The search space sets the other hyperparameters.",
    )
    num_tuning_trials: int = _TUNING.flag(
        1, "Sets the number of trials. Each trains once, at a point of the space.", at_least=1
    )
    hparam_start_index: int | None = _TUNING.flag(
        None, "Starts at this trial, counted from 0, so that jobs can share a study.", at_least=0
    )
    hparam_end_index: int | None = _TUNING.flag(
        None, "Stops before this trial, counted from 0.", at_least=1
    )
    rng_seed: int | None = _TUNING.flag(
        None, "Seeds the hyperparameters, the weights and the data order. The default is random."
    )

    max_global_steps: int | None = _STOP.flag(None, "Stops a trial after N steps.", at_least=1)
    max_epochs: float | None = _STOP.flag(None, "Stops a trial after N epochs.", above=0)
    max_time_sec: float | None = _STOP.flag(
        None, "Stops a trial after N seconds of training. Evals do not count.", above=0
    )
    stop_at_validation_target: bool = _STOP.flag(
        False, "Stops a trial without waiting for the test target. The score does not change."
    )
    eval_splits: str = _STOP.flag(
        ",".join(SPLITS),
        "Lists the splits of the data that each eval covers. If you leave out test, a trial stops "
        "at the validation target.",
    )
    count_passes: bool = _STOP.flag(
        False, "Logs how many examples went through the model, in the column model_examples."
    )
    skip_evals: bool = _STOP.flag(False, "Trains without evals, so the run gets no score.")

    data_dir: str = _DATA.flag("~/data", "Names the folder that holds the prepared data sets.")
    imagenet_v2_data_dir: str | None = _DATA.flag(
        None, "Names the folder of ImageNet-V2, which is the test set of the ImageNet workloads."
    )
    librispeech_tokenizer_vocab_path: str = _DATA.flag(
        "", "Names the tokenizer's vocabulary file for the LibriSpeech workloads."
    )
    pytorch_eval_num_workers: int = _DATA.flag(
        0, "Sets how many threads load eval batches, in either framework.", at_least=0
    )

    experiment_dir: str = _OUTPUT.flag("experiments", "Names the folder of all experiments.")
    experiment_name: str | None = _OUTPUT.flag(
        None, "Names this run's subfolder, and may hold '/'. The default is the submission's name."
    )
    append_timestamp: bool = _OUTPUT.flag(False, "Adds the date and time to the experiment's name.")
    overwrite: bool = _OUTPUT.flag(False, "Deletes the trials that the experiment already holds.")
    use_wandb: bool = _OUTPUT.flag(False, "Sends the logs to Weights & Biases as well.")

    resume_last_run: bool = _SAVE.flag(
        False, "Skips finished trials, and continues the others where they stopped."
    )
    allow_code_change: bool = _SAVE.flag(
        False,
        "Continues earlier trials although your code or a package has changed, for example after "
        "you fixed a crash. The results record both versions.",
    )
    save_checkpoints: bool = _SAVE.flag(True, "Saves a checkpoint after each eval and at the end.")
    checkpoint_period_sec: float = _SAVE.flag(
        0.0,
        "Leaves at least N seconds between checkpoints, even when a signal stops the run. The "
        "checkpoint at the end of a trial is always saved.",
        at_least=0,
    )
    save_intermediate_checkpoints: bool | None = _SAVE.flag(
        None,
        "Keeps all checkpoints. If it is off, a finished trial keeps only its last checkpoint. "
        "By default, the last two are kept.",
    )

    micro_batches: int = _SPEED.flag(
        1,
        "Computes each step's gradient in N parts, to save memory. It works for the bundled "
        "algorithms and for plain optimizers.",
        at_least=1,
    )
    pmap: bool | None = _SPEED.flag(
        None,
        "Gives weights and batches a leading device axis, as older JAX submissions expect. By "
        "default, it is on if the submission's code uses jax.pmap.",
    )
    torch_compile: bool | None = _SPEED.flag(
        None,
        "Compiles the model and the loss with torch.compile, if the workload allows that. By "
        "default, it is on for a GPU at full scale.",
    )
    set_pytorch_max_split_size: bool = _SPEED.flag(
        False, "Keeps PyTorch's CUDA allocator from splitting blocks that are larger than 256 MB."
    )
    profile: bool = _SPEED.flag(False, "Reports where each trial's time went.")
    capture_jax_trace: bool = _SPEED.flag(False, "Writes a JAX profiler trace for each trial.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.framework and self.optimizer:
            self._set("framework", FRAMEWORK_OF_PACKAGE.get(self.optimizer.partition(".")[0], ""))
        if not self.framework or not self.workload:
            raise InputError(
                "--framework and --workload are required, as in "
                "--framework=pytorch --workload=mnist --scale=mini. See --help."
            )
        if "validation" not in self.splits:
            raise InputError("--eval_splits must include validation. For none, use --skip_evals.")
        if self.overwrite and self.resume_last_run:
            raise InputError("Choose either --overwrite or --resume_last_run.")
        if self.optimizer and self.submission_path:
            raise InputError("Choose either --optimizer or --submission_path.")
        for flag in ("tuning_search_space", "hparams"):
            if self.tuning_ruleset == "self" and getattr(self, flag):
                raise InputError(f"--tuning_ruleset=self takes no --{flag}. Drop one of the two.")
        if self.pmap and self.framework != "jax":
            raise InputError("--pmap is for --framework=jax. Drop it.")
        name = PurePath(self.experiment_name or "default")
        if name.is_absolute() or ".." in name.parts or not name.parts:
            raise InputError(
                f"--experiment_name={self.experiment_name} must name a folder inside "
                "--experiment_dir: no leading '/', and no '..'."
            )
        self._check_devices(self.framework)

    @property
    def algorithm(self) -> str:
        return self.optimizer or self.submission_path or "nadamw"

    @property
    def splits(self) -> tuple[str, ...]:
        chosen = split_names(self.eval_splits)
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
        assignments = (entry.split("=", 1) for entry in self.config)
        return {field.strip(): value for field, value in assignments}
