"""The settings under which a workload can be run: frameworks, scales and rules versions."""

from collections.abc import Mapping
from typing import NamedTuple

FRAMEWORKS = ("pytorch", "jax")
FRAMEWORK_OF_PACKAGE = {"torch": "pytorch", "optax": "jax"}
SCALES = ("full", "mini", "smoke")
TUNING_RULESETS = ("external", "self")
ADAPTIVE = "adaptive"
"""The default tuning of a comparison below full scale. It takes the place of a ruleset."""
RATE_NAMES = ("learning_rate", "lr")


class Rules(NamedTuple):
    self_tuning_multiplier: float
    allows_tf32: bool
    hardware: str
    studies: int
    workloads: tuple[str, ...]
    """The workloads that are scored."""
    held_out: Mapping[str, str]
    """For a scored workload, the variant that must be solved too."""

    def budget_multiplier(self, tuning_ruleset: str) -> float:
        return self.self_tuning_multiplier if tuning_ruleset == "self" else 1

    def trials(self, tuning_ruleset: str) -> int:
        return 1 if tuning_ruleset == "self" else 5


_FIRST_EIGHT = (
    "criteo1tb",
    "fastmri",
    "imagenet_resnet",
    "imagenet_vit",
    "librispeech_conformer",
    "librispeech_deepspeech",
    "ogbg",
    "wmt",
)

RULES = {
    "v0.5": Rules(
        self_tuning_multiplier=3.0,
        allows_tf32=False,
        hardware="8 V100 GPUs",
        studies=5,
        workloads=_FIRST_EIGHT,
        held_out={
            "criteo1tb": "criteo1tb_embed_init",
            "fastmri": "fastmri_tanh",
            "imagenet_resnet": "imagenet_resnet_large_bn_init",
            "librispeech_conformer": "librispeech_conformer_layernorm",
            "ogbg": "ogbg_model_size",
            "wmt": "wmt_glu_tanh",
        },
    ),
    "v0.6": Rules(
        self_tuning_multiplier=1.5,
        allows_tf32=False,
        hardware="8 V100 GPUs",
        studies=3,
        workloads=_FIRST_EIGHT,
        held_out={},
    ),
    "v1.0": Rules(
        self_tuning_multiplier=1.5,
        allows_tf32=True,
        hardware="4 A100 GPUs of 40 GB",
        studies=3,
        workloads=(*_FIRST_EIGHT, "finewebedu_lm"),
        held_out={},
    ),
}
DEFAULT_RULES = "v1.0"
