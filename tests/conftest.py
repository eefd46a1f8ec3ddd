import os

import pytest
from hypothesis import settings
from support import DATA_DIR

# Two test processes share the cores, and small models gain nothing from threads.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture
def flags(tmp_path):
    """A smoke run of the bundled NAdamW, in a folder of its own."""
    return {
        "framework": "pytorch",
        "workload": "mnist",
        "scale": "smoke",
        "data_dir": DATA_DIR,
        "experiment_dir": tmp_path / "experiments",
        "experiment_name": "test",
        "rng_seed": 0,
    }
