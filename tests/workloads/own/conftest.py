import pytest
from own_classifier import ACCURACY, ENTROPY
from own_files import write_workload


@pytest.fixture
def prepare(flags, tmp_path):
    """Writes a classifier's workload from parts of code, and returns the flags that train it."""

    def write(framework, *code, fields="", **more):
        parts = ENTROPY[framework], ACCURACY, *code
        path = write_workload(
            tmp_path, framework, *parts, fields=fields, loss_type="SOFTMAX_CROSS_ENTROPY"
        )
        own = {"framework": framework, "workload": path, "optimizer": "adamw", "overwrite": True}
        return flags | own | {"tuning_search_space": "none", "hparams": "lr=0.05"} | more

    return write
