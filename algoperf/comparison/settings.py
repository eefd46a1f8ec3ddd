"""The settings of a comparison: the flags, `--help` and the study file are made from these."""

import dataclasses
import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from algoperf.errors import InputError, require_choice
from algoperf.flag_fields import paths_to_text, require_at_least, setting, setting_of
from algoperf.harness.settings import RunSettings
from algoperf.rules import ADAPTIVE, DEFAULT_RULES, FRAMEWORKS, RULES, TUNING_RULESETS
from algoperf.scoring.settings import COSTS, DEFAULT_MARGIN, require_margin

_WHAT, _HOW, _SLURM = "What to compare", "How to run", "Slurm"
_OF_RUN = "As in `algoperf run`"


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompareSettings:
    algorithms: Sequence[str] = setting(_WHAT, list, (), "As the arguments. Repeatable.")
    workloads: Sequence[str] = setting(
        _WHAT, list, (), "Names or YAML files, with commas. If not given: those the rules score."
    )
    framework: str | None = setting(
        _WHAT, str, None, "pytorch or jax. If not given: the first that all algorithms can use."
    )
    scale: str = setting(_WHAT, str, "mini", "mini, full or smoke.")
    rules: str = setting(_WHAT, str, DEFAULT_RULES, f"The rules version: {', '.join(RULES)}.")
    tuning_ruleset: str | None = setting(
        _WHAT,
        str,
        None,
        "adaptive, or the rules' external or self. If not given: external at full scale, and "
        "otherwise adaptive.",
    )
    search_spaces: Sequence[str] | Mapping[str, Any] = setting(
        _WHAT, list, (), "NAME=FILE gives an algorithm that search space. Repeatable."
    )
    hparams: Sequence[str] | Mapping[str, Any] = setting(
        _WHAT,
        list,
        (),
        "NAME=weight_decay=0,beta1=0.8 fixes these for one algorithm; without NAME=, for all. "
        "Repeatable.",
    )
    studies: int | None = setting(
        _WHAT,
        int,
        None,
        "Seeds on which each tuned algorithm is confirmed. If not given: 8, and more where they "
        "are noisy. Under the rules: repeats of the whole tuning, 3.",
    )
    trials: int | None = setting(
        _WHAT, int, None, "The most tuning trials. If not given: 10. Under the rules: 5 a study."
    )
    rng_seed: int = setting(_WHAT, int, 0, "Decides all seeds, which the algorithms share.")
    cost: str | None = setting(
        _WHAT,
        str,
        None,
        f"What the verdict counts: {', '.join(COSTS)}. If not given: examples, or under the rules "
        "seconds.",
    )
    margin: float = setting(
        _WHAT, float, DEFAULT_MARGIN, "A speed-up that is surely this close to 1 is `equivalent`."
    )

    experiment_dir: str = setting(_HOW, str, "experiments/compare", "Where logs and report go.")
    dry_run: bool = setting(_HOW, bool, False, "Checks the algorithms, prints the plan, and stops.")
    check: bool = setting(_HOW, bool, True, "Tries each algorithm for a few steps first.")
    jobs: int | None = setting(
        _HOW,
        int,
        None,
        "Trials at a time, each on cores and GPUs of its own. If not given: 1, or 64 on Slurm.",
    )
    gpus_per_trial: int | None = setting(
        _HOW, int, None, "If not given: 1 where there are GPUs; on Slurm, none."
    )
    prune: bool = setting(
        _HOW, bool, False, "Under the rules, stops a trial that is slower than its study's best."
    )
    hang_sec: int = setting(_HOW, int, 3600, "Ends a trial that shows no progress for so long.")
    eval_splits: str = setting(_HOW, str, "validation", "Which splits an eval covers.")
    executor: str = setting(_HOW, str, "local", "local or slurm.")

    slurm_partition: str | None = setting(_SLURM, str, None, "Where the job array goes.")
    slurm_cpus: int | None = setting(_SLURM, int, None, "Cores a trial.")
    slurm_mem_gb: int | None = setting(_SLURM, int, None, "Memory a trial.")
    slurm_time_min: int = setting(_SLURM, int, 1440, "After this, a trial is requeued and goes on.")
    slurm_option: Sequence[str] = setting(
        _SLURM, list, (), "Any other option of sbatch, as in account=lab. Repeatable."
    )

    data_dir: str = setting_of(RunSettings, "data_dir", _OF_RUN)
    imagenet_v2_data_dir: str | None = setting_of(RunSettings, "imagenet_v2_data_dir", _OF_RUN)
    librispeech_tokenizer_vocab_path: str = setting_of(
        RunSettings, "librispeech_tokenizer_vocab_path", _OF_RUN
    )
    config: Sequence[str] = setting_of(RunSettings, "config", _OF_RUN)
    precision: str | None = setting_of(RunSettings, "precision", _OF_RUN)
    micro_batches: int = setting_of(RunSettings, "micro_batches", _OF_RUN)
    allow_code_change: bool = setting_of(RunSettings, "allow_code_change", _OF_RUN)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.metadata["kind"] is list:
                object.__setattr__(self, field.name, _texts(value))
        paths_to_text(self)
        names = (name.strip() for entry in self.workloads for name in entry.split(","))
        object.__setattr__(self, "workloads", tuple(dict.fromkeys(filter(None, names))))
        if not self.algorithms:
            raise InputError("Name the algorithms, as in `algoperf compare nadamw muon`.")
        require_choice("--framework", self.framework or FRAMEWORKS[0], FRAMEWORKS)
        require_choice("--executor", self.executor, ("local", "slurm"))
        require_at_least(self, studies=1, trials=1, jobs=1, gpus_per_trial=0, hang_sec=1)
        require_at_least(self, slurm_cpus=1, slurm_mem_gb=1, slurm_time_min=2)
        require_choice("--tuning_ruleset", self.ruleset, (ADAPTIVE, *TUNING_RULESETS))
        require_choice("--cost", self.verdict_cost, COSTS)
        require_margin(self.margin)
        self.for_run(FRAMEWORKS[0], "any")
        if not self.is_adaptive and self.margin != DEFAULT_MARGIN:
            raise InputError("--margin is for adaptive tuning. Drop it.")
        if self.is_adaptive and self.scale == "full":
            raise InputError("Adaptive tuning needs a budget in examples. Use --scale=mini.")
        for name in ("search_spaces", "config", "slurm_option"):
            if bare := [entry for entry in getattr(self, name) if "=" not in entry]:
                raise InputError(f"--{name} takes NAME=VALUE, not {bare[0]!r}.")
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
        """What repeats this comparison, from the present folder."""
        words = ["algoperf", "compare", *self.algorithms]
        for field in dataclasses.fields(self):
            name, value = field.name, getattr(self, field.name)
            if name == "algorithms" or value == field.default:
                continue
            if isinstance(value, bool):
                words.append(f"--{'' if value else 'no'}{name}")
            else:
                values = [",".join(value)] if name == "workloads" else value
                words += [f"--{name}={x}" for x in (values if type(value) is tuple else [value])]
        here = re.compile(rf"(^|(?<=[=,])){re.escape(os.getcwd())}/")
        return shlex.join(here.sub("./", word) for word in words)

    def for_run(self, framework: str, workload: str, **others: Any) -> RunSettings:
        fields = dataclasses.fields(self)
        names = [field.name for field in fields if field.metadata["topic"] == _OF_RUN]
        names += ["scale", "rules", "eval_splits", "experiment_dir"]
        shared = {name: getattr(self, name) for name in names}
        shared["tuning_ruleset"] = "external" if self.is_adaptive else self.ruleset
        return RunSettings(framework=framework, workload=workload, **shared | others)


def pairs(entries: Any) -> dict[str, str]:
    return dict(entry.split("=", 1) for entry in entries)


def _texts(value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        texts = (
            json.dumps(x) if isinstance(x, Mapping | list | tuple) else x for x in value.values()
        )
        return tuple(f"{name}={text}" for name, text in zip(value, texts, strict=True))
    return tuple(map(str, [value] if isinstance(value, str | os.PathLike) else value or ()))
