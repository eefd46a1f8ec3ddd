"""What the conformance checks need to know about the vision transformer."""

import math

from algoperf.workloads.traits import Traits, classified_images

TRAITS = Traits(
    classified_images(3, 64, 1000),
    has_dropout=True,
    jax_spread={
        "map.probe": math.sqrt(2 / 385),
        "map.mha.kv_proj.weight": math.sqrt(1 / 384),
        "map.mha.*.bias": 0,
    },
)
