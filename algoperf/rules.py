"""The settings under which a workload can be run: frameworks, scales and rules versions."""

from typing import NamedTuple

FRAMEWORKS = ("pytorch", "jax")
SCALES = ("full", "mini", "smoke")
TUNING_RULESETS = ("external", "self")


class Rules(NamedTuple):
    self_tuning_multiplier: float
    allows_tf32: bool


RULES = {
    "v0.5": Rules(self_tuning_multiplier=3.0, allows_tf32=False),
    "v0.6": Rules(self_tuning_multiplier=1.5, allows_tf32=False),
    "v1.0": Rules(self_tuning_multiplier=1.5, allows_tf32=True),
}
DEFAULT_RULES = "v1.0"
