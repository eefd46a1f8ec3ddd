"""The XLA engine on real torch_xla, with the CPU as its device: `make xla-check`."""

import pytest
from support import eval_rows, final_arrays, read_json, runner, without_times

pytestmark = pytest.mark.hardware


def train(flags, name, devices=1, **more):
    variables = {"PJRT_DEVICE": "CPU", "CPU_NUM_DEVICES": str(devices)}
    finished = runner(flags | {"experiment_name": name} | more, env=variables)
    assert finished.returncode == 0 and "cannot hold" not in finished.stderr, finished.stderr
    return flags["experiment_dir"] / name / f"{flags['workload']}_pytorch/trial_1"


@pytest.mark.parametrize("devices", [1, 2])
def test_it_trains_as_the_cpu_does_and_resumes_exactly(flags, devices):
    flags |= {"hparams": "learning_rate=0.01"}
    cpu = without_times(eval_rows(train(flags, "cpu", engine="cpu")))
    flags |= {"engine": "xla"}
    whole = train(flags, "whole", devices)
    about = read_json(whole / "meta_data_0.json")
    assert (about["engine"], about["device_count"]) == ("xla", devices)
    assert without_times(eval_rows(whole)) == [pytest.approx(row, rel=1e-5) for row in cpu]

    train(flags, "parts", devices, max_global_steps=4)
    assert final_arrays(train(flags, "parts", devices, resume_last_run=True)) == final_arrays(whole)


def test_each_step_is_a_graph_of_its_own(own):
    count = "metrics.counter_value('MarkStep')"
    check = f"assert {count} > max(ended, default=0); ended.append({count})"
    train(
        own(top="from torch_xla.debug import metrics; ended = []", update=check), "a", engine="xla"
    )


def test_a_submission_sees_the_device(own):
    check = "assert batch['inputs'].device.type == pytorch_setup()[2].type == 'xla'"
    flags = own(top="from algoperf.pytorch_utils import pytorch_setup", update=check)
    train(flags, "test", engine="xla", precision="bf16")


def test_a_second_trial_would_not_compile_and_is_refused(flags):
    finished = runner(flags | {"engine": "xla", "num_tuning_trials": 2}, env={"PJRT_DEVICE": "CPU"})
    assert finished.returncode == 2 and "a job of its own" in finished.stderr
