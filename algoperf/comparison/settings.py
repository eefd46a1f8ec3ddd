"""The settings of `algoperf compare`. Its flags, `--help` and study file are made from these."""

import dataclasses
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from algoperf.comparison import rungs
from algoperf.errors import InputError
from algoperf.flag_fields import Group, Settings
from algoperf.harness.settings import RunSettings
from algoperf.rules import ADAPTIVE, FRAMEWORKS, SCALES, TUNING_RULESETS
from algoperf.scoring.settings import COSTS, DEFAULT_MARGIN

_WHAT, _HOW, _SLURM = Group("What to compare"), Group("How to run"), Group("Slurm")
_OF_RUN = Group("As in `algoperf run`")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompareSettings(Settings):
    algorithms: Sequence[str] = _WHAT.flag((), "Adds an algorithm after those in the arguments.")
    workloads: Sequence[str] = _WHAT.flag(
        (),
        "Lists the workloads to train, as names from `algoperf list` or YAML files. The default is "
        "the workloads that the benchmark scores, but without wmt below full scale.",
        commas=True,
    )
    framework: str | None = _WHAT.flag(
        None,
        "Names the framework. The default is the first one that all the algorithms support.",
        choices=FRAMEWORKS,
    )
    scale: str = _WHAT.flag(
        "mini",
        "Sets the size of the workloads. mini suits a laptop, and full is the official size.",
        choices=SCALES,
    )
    rules: str = _WHAT.like(RunSettings, "rules")
    tuning_ruleset: str | None = _WHAT.flag(
        None,
        "Selects how to tune. adaptive searches for each algorithm's best learning rate, and is "
        "the default below full scale. The other two are the benchmark's rulesets: external (the "
        "default at full scale) draws from a search space, and self tunes nothing.",
        choices=(ADAPTIVE, *TUNING_RULESETS),
    )
    search_spaces: Sequence[str] | Mapping[str, Any] = _WHAT.flag(
        (), "Gives an algorithm a search space in a JSON file, as NAME=FILE.", assigns="NAME=FILE"
    )
    hparams: Sequence[str] | Mapping[str, Any] = _WHAT.flag(
        (),
        "Fixes hyperparameters of one algorithm, as in NAME=weight_decay=0,beta1=0.8. Without "
        "NAME=, it fixes them for all algorithms.",
    )
    studies: int | None = _WHAT.flag(
        None,
        "Sets on how many seeds each tuned algorithm is confirmed. The default is 8, or more if "
        "results are noisy. Under the benchmark's rulesets, each study repeats the whole tuning, "
        "and the default is that of --rules (3 since v0.6).",
        at_least=1,
    )
    trials: int | None = _WHAT.flag(
        None,
        "Limits the tuning trials (training runs) of an algorithm on a workload. The default is "
        "10, or 5 in each study under the external ruleset.",
        at_least=1,
    )
    vary: str | None = _WHAT.flag(
        None,
        "Repeats the comparison at multiples of the workloads' length, width or batch_size, as in "
        "length=1,2,4, and says whether each gain grows, holds or fades.",
    )
    rng_seed: int = _WHAT.flag(0, "Seeds the comparison. All algorithms get the same seeds.")
    cost: str | None = _WHAT.flag(
        None,
        "Sets what is counted until a trial reaches the target. The default is examples under "
        "adaptive tuning, and otherwise seconds.",
        choices=COSTS,
    )
    margin: float = _WHAT.flag(
        DEFAULT_MARGIN,
        "Takes a fraction. With 0.1, two algorithms are called equivalent if the speed-up's 95% "
        "interval lies between 0.9 and 1.1.",
        at_least=0,
        below=1,
    )

    experiment_dir: str = _HOW.flag("experiments/compare", "Names the folder for logs and report.")
    dry_run: bool = _HOW.flag(False, "Checks the algorithms, prints the plan, and stops.")
    check: bool = _HOW.flag(True, "Tries each algorithm for a few steps before the comparison.")
    jobs: int | None = _HOW.flag(
        None,
        "Runs N trials at a time, each on its own cores and GPUs. The default is 1 (64 on Slurm).",
        at_least=1,
    )
    gpus_per_trial: int | None = _HOW.flag(
        None,
        "Gives each trial N GPUs. The default is 1 if this machine has GPUs, and 0 on Slurm.",
        at_least=0,
    )
    prune: bool = _HOW.flag(
        False, "Stops a trial once it is slower than its study's best, under the external ruleset."
    )
    hang_sec: int = _HOW.flag(3600, "Ends a trial after N seconds without progress.", at_least=1)
    eval_splits: str = _HOW.flag("validation", "Lists the data splits that each eval covers.")
    executor: str = _HOW.flag("local", "Sets where the trials run.", choices=("local", "slurm"))

    slurm_partition: str | None = _SLURM.flag(None, "Names the partition that runs the jobs.")
    slurm_cpus: int | None = _SLURM.flag(None, "Requests N cores for each trial.", at_least=1)
    slurm_mem_gb: int | None = _SLURM.flag(None, "Requests N GB for each trial.", at_least=1)
    slurm_time_min: int = _SLURM.flag(
        1440, "Limits a job to N minutes. A longer trial is requeued and continues.", at_least=2
    )
    slurm_option: Sequence[str] = _SLURM.flag(
        (), "Passes another option to sbatch, as in account=lab.", assigns="NAME=VALUE"
    )

    data_dir: str = _OF_RUN.like(RunSettings, "data_dir")
    imagenet_v2_data_dir: str | None = _OF_RUN.like(RunSettings, "imagenet_v2_data_dir")
    librispeech_tokenizer_vocab_path: str = _OF_RUN.like(
        RunSettings, "librispeech_tokenizer_vocab_path"
    )
    config: Sequence[str] = _OF_RUN.like(RunSettings, "config")
    precision: str | None = _OF_RUN.like(RunSettings, "precision")
    micro_batches: int = _OF_RUN.like(RunSettings, "micro_batches")
    allow_code_change: bool = _OF_RUN.like(RunSettings, "allow_code_change")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.algorithms:
            raise InputError("Name the algorithms, as in `algoperf compare nadamw muon`.")
        self.for_run(FRAMEWORKS[0], "any")  # A run's settings check --eval_splits.
        if not self.is_adaptive and self.margin != DEFAULT_MARGIN:
            raise InputError("--margin is for adaptive tuning. Drop it.")
        if self.vary is not None and rungs.parse(self.vary) and not self.is_adaptive:
            raise InputError("--vary needs adaptive tuning, which is the default at mini scale.")
        if self.is_adaptive and self.scale == "full":
            raise InputError("Adaptive tuning needs a budget in examples. Use --scale=mini.")
        if self.ruleset == "self" and (
            self.search_spaces or self.hparams or (self.trials or 1) > 1
        ):
            raise InputError("Self-tuning has one trial and no hyperparameters. Drop those flags.")
        if self.executor != "slurm" and (self.slurm_partition or self.slurm_option):
            raise InputError("The Slurm flags need --executor=slurm.")

    @property
    def ruleset(self) -> str:
        return self.tuning_ruleset or ("external" if self.scale == "full" else ADAPTIVE)

    @property
    def is_adaptive(self) -> bool:
        return self.ruleset == ADAPTIVE

    @property
    def verdict_cost(self) -> str:
        return self.cost or ("examples" if self.is_adaptive else "seconds")

    def as_command(self) -> str:
        """The command that repeats this comparison from the current folder."""
        words = ["algoperf", "compare", *self.algorithms]
        for field in dataclasses.fields(self):
            name, value = field.name, getattr(self, field.name)
            if name == "algorithms" or value == field.default:
                continue
            if isinstance(value, bool):
                words.append(f"--{'' if value else 'no'}{name}")
            else:
                values = [",".join(value)] if name == "workloads" else value
                words += [
                    f"--{name}={item}" for item in (values if type(value) is tuple else [value])
                ]
        here = re.compile(rf"(^|(?<=[=,])){re.escape(os.getcwd())}/")
        return shlex.join(here.sub("./", word) for word in words)

    def for_run(self, framework: str, workload: str, **others: Any) -> RunSettings:
        names = "scale", "rules", "eval_splits", "experiment_dir"
        shared = self.values_in(_OF_RUN) | {name: getattr(self, name) for name in names}
        shared["tuning_ruleset"] = "external" if self.is_adaptive else self.ruleset
        return RunSettings(framework=framework, workload=workload, **shared | others)


def pairs(entries: Any) -> dict[str, str]:
    return dict(entry.split("=", 1) for entry in entries)
