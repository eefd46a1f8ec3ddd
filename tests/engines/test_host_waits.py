"""Where a training step makes the host wait for a GPU, as `pretend_gpu.py` finds it."""

import json
import os

import pytest
from support import ROOT, python
from torch.utils import backend_registration

from algoperf.definitions import load_definition, workload_names

pytestmark = pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch cannot have a device that is written in Python",
)

ALGORITHMS = sorted({*os.listdir(ROOT / "submissions")} - {"template", "nadamw", "__pycache__"})
WORKLOADS = sorted({load_definition(name).base_name for name in workload_names()})
# PyTorch's CTC reads the lengths on the host, and so does cuDNN's LSTM.
FORCED = {
    "librispeech_conformer": {"_ctc_loss in loss_fn": 1},
    "librispeech_deepspeech": {"_ctc_loss in loss_fn": 1, "copy to cpu in forward": 1},
}


def steps(algorithm, workloads):
    script = ROOT / "tests/helpers/pretend_gpu.py"
    finished = python(script, algorithm, ",".join(workloads), preloaded="pytorch")
    assert finished.returncode == 0, finished.stderr
    found = [json.loads(line) for line in finished.stdout.splitlines()]
    assert [each["workload"] for each in found] == workloads
    return found


def test_nadamw_waits_only_where_the_model_must_and_trains_as_on_the_host():
    for found in steps("nadamw", WORKLOADS):
        assert found["waits"] == FORCED.get(found["workload"], {}), found
        assert found["loss"] == pytest.approx(found["loss_on_host"], rel=1e-4), found


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_no_bundled_algorithm_adds_a_wait(algorithm):
    passes = 2 if algorithm == "sam" else 1
    for found in steps(algorithm, WORKLOADS):
        forced = FORCED.get(found["workload"], {})
        assert found["waits"] == {place: passes * each for place, each in forced.items()}, found
