import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import python
from torch import nn

from algoperf.pytorch_utils import pytorch_setup, sync_ddp_time, update_batch_norm_fn


def test_setup_reads_the_launchers_variables_and_starts_nothing(monkeypatch):
    assert pytorch_setup()[:2] == (False, 0)
    monkeypatch.setenv("LOCAL_RANK", "1")
    device = torch.device("cuda:1" if torch.cuda.is_available() else "cpu")
    assert pytorch_setup() == (True, 1, device, torch.cuda.device_count())
    assert not torch.distributed.is_initialized()
    assert sync_ddp_time(0.1, device) == 0.1


# TensorFlow is too large to install for one test. This module records what would be asked of it.
RECORDING_TENSORFLOW = "from unittest import mock\nconfig = mock.Mock()"
INIT = """
import json, logging, os, pathlib, sys, torch
from absl import logging as absl_logging
from algoperf import profiler, pytorch_utils

if sys.argv[1] == "before":
    import jax, tensorflow
absl_logging.get_absl_logger().setLevel("INFO")
use_ddp, rank, device, _ = pytorch_utils.pytorch_setup()
timer = profiler.Profiler()
pytorch_utils.pytorch_init(use_ddp, rank, timer, *[False] * (sys.argv[1] == "unlimited"))
imported = "jax" in sys.modules or "tensorflow" in sys.modules
import jax, tensorflow

pathlib.Path(__file__).with_name(f"{rank}.json").write_text(json.dumps({
    "imported": imported,
    "jax": [jax.config.jax_platforms, os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"]],
    "tensorflow": [str(call) for call in tensorflow.config.mock_calls],
    "autotune": torch.backends.cudnn.benchmark,
    "rank": timer.local_rank,
    "logs": list(map(absl_logging.get_absl_logger().isEnabledFor, (logging.INFO, logging.WARNING))),
    "time": pytorch_utils.sync_ddp_time(1e9 + 0.001 * rank, device),
}))
"""


@pytest.mark.parametrize(("when", "ranks"), [("before", 1), ("after", 2), ("unlimited", 2)])
@pytest.mark.slow_cases("after", "unlimited")
def test_init(tmp_path, when, ranks):
    (tmp_path / "tensorflow.py").write_text(RECORDING_TENSORFLOW)
    (tmp_path / "init.py").write_text(INIT)
    finished = python(tmp_path / "init.py", when, ranks=ranks, env={"JAX_PLATFORMS": ""})
    assert finished.returncode == 0, finished.stderr
    one_thread = [f"call.threading.set_{x}_op_parallelism_threads(1)" for x in ("intra", "inter")]
    one_thread *= when != "unlimited"
    for rank in range(ranks):
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == {
            "imported": when == "before",
            "jax": ["cpu", "false"],
            "tensorflow": ["call.set_visible_devices([], 'GPU')", *one_thread * rank],
            "autotune": True,
            "rank": rank,
            "logs": [rank == 0, True],
            "time": 1e9 + 0.001 * (ranks - 1),
        }


@given(st.lists(st.booleans()), st.sampled_from([0.3, None]))
def test_freezing_is_safe_in_any_order(switches, momentum):
    layer = nn.BatchNorm1d(2, momentum=momentum)
    for update in switches:
        update_batch_norm_fn(layer, update)
        assert layer.momentum == (momentum if update else 0.0)
        assert update or layer.momentum_backup == momentum
        before = layer.running_mean.clone()
        layer(before + torch.tensor([[1.0, 2.0], [3.0, 4.0]]))
        assert torch.equal(layer.running_mean, before) != update


def test_a_momentum_set_while_unfrozen_survives():
    layer = nn.BatchNorm2d(2)
    update_batch_norm_fn(layer, False), update_batch_norm_fn(layer, True)
    layer.momentum = 0.7
    for update in (True, False, False, True):
        update_batch_norm_fn(layer, update)
    assert layer.momentum == 0.7


def test_frozen_statistics_survive_infinity_and_still_serve_evals():
    frozen, free = nn.BatchNorm1d(2), nn.BatchNorm1d(2)
    update_batch_norm_fn(frozen, False)
    batch = torch.tensor([[1.0, 2.0], [4.0, 8.0]])
    assert torch.equal(frozen(batch), free(batch))
    frozen(batch * torch.inf)
    untouched = nn.BatchNorm1d(2)
    torch.testing.assert_close(frozen.state_dict(), untouched.state_dict(), rtol=0, atol=0)
    assert torch.equal(frozen.eval()(batch), untouched.eval()(batch))


def test_a_tensor_momentum_and_other_layers():
    custom = nn.Module()
    for name in ("running_mean", "running_var", "momentum"):
        custom.register_buffer(name, torch.full((3,), 0.25))
    others = [nn.Linear(1, 1), nn.InstanceNorm1d(1, track_running_stats=True)]
    model = nn.Sequential(custom, *others)
    model.apply(lambda layer: update_batch_norm_fn(layer, False))
    assert custom.momentum.tolist() == [0, 0, 0]
    assert not any(hasattr(layer, "momentum_backup") for layer in others)
    model.apply(lambda layer: update_batch_norm_fn(layer, True))
    assert custom.momentum.tolist() == [0.25] * 3
