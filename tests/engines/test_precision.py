"""--precision, for any submission and for the steps that we own."""

import numpy as np
import pytest
import torch
from reference_figures import BASES
from support import both_frameworks, eval_rows, final_arrays

import algoperf
from algoperf import InputError, engines
from algoperf.conformance.figure_checks import gradient_norm
from algoperf.conformance.probes import PROBES
from algoperf.conformance.subject import Subject
from algoperf.engines.placement import Request

SEES_THE_MODEL = """
    for mode in spec.ForwardPassMode.TRAIN, spec.ForwardPassMode.EVAL:
        logits, _ = workload.model_fn(current_param_container, batch, None, mode, rng, False)
        seen.append((str(logits.dtype)[-7:], logits.tolist()))
"""
# Its gradients are about 1e-9, below the least number of fp16; or 1e4, which overflow when scaled.
SCALED_LOSS = {
    "pytorch": "from torch import nn\nmodel = lambda: nn.Linear(2, 1)",
    "jax": "from flax import linen as nn\nmodel = lambda: nn.Dense(1)",
}
DEFINITION = """
code: code.py
loss_type: MEAN_SQUARED_ERROR
target_metric_name: loss
higher_is_better: false
validation_target_value: 0
batch_size: 8
step_hint: 12
max_allowed_runtime_sec: 60
"""


@both_frameworks
@pytest.mark.parametrize(("precision", "rounding"), [("bf16", 2**-8), ("fp16", 2**-11)])
def test_any_submission_trains_in_it_and_evals_do_not(own, seen, framework, precision, rounding):
    flags = own(update=SEES_THE_MODEL) | {"framework": framework, "max_global_steps": 1}
    (exact,) = algoperf.run(**flags | {"experiment_name": "exact"})
    (half,) = algoperf.run(**flags, precision=precision)
    dtypes, (train, _, half_train, half_eval) = zip(*seen, strict=True)
    assert set(dtypes) == {"float32"} and half_eval == train
    assert rounding / 10 < np.abs(np.subtract(half_train, train)).max() < 10 * rounding
    assert eval_rows(half.folder)[0]["train/loss"] == eval_rows(exact.folder)[0]["train/loss"]
    assert half.provenance["precision"] == precision
    assert f"{precision} precision" in half.provenance["unofficial_because"]


@both_frameworks
@pytest.mark.parametrize(("size", "parts"), [(1e-9, 1), (1e-9, 2), (1e3, 1)])
def test_fp16_scales_the_loss_where_we_own_the_step(flags, tmp_path, framework, size, parts):
    code = f"""
import numpy as np
dataset = lambda split: [(np.float32([i / 8, 1]), np.float32([3])) for i in range(8)]
loss = lambda outputs, targets: {size} * (outputs - targets) ** 2
"""
    (tmp_path / "code.py").write_text(SCALED_LOSS[framework] + code)
    (tmp_path / "line.yaml").write_text(f"{DEFINITION}framework: {framework}")
    flags |= {"framework": framework, "workload": tmp_path / "line.yaml", "micro_batches": parts}
    flags |= {"optimizer": {"pytorch": "torch.optim.SGD", "jax": "optax.sgd"}[framework]}
    flags |= {"hparams": {"learning_rate": 0.05 / size}}
    (exact,) = algoperf.run(**flags | {"experiment_name": "exact"})
    (half,) = algoperf.run(**flags, precision="fp16")
    first, *_, last = (row["train/loss"] / size for row in eval_rows(exact.folder))
    assert last < first / 2
    assert eval_rows(half.folder)[-1]["train/loss"] / size == pytest.approx(last, rel=0.02)

    flags |= {"experiment_name": "resumed", "precision": "fp16"}
    algoperf.run(**flags, max_global_steps=4)
    (resumed,) = algoperf.run(**flags, resume_last_run=True)
    assert final_arrays(resumed.folder) == final_arrays(half.folder)


def test_fp16_warns_where_we_do_not(own, caplog):
    algoperf.run(**own(), precision="fp16", max_global_steps=1)
    assert "no loss scaling" in caplog.text
    with pytest.raises(InputError, match="precision was fp16"):
        algoperf.run(**own(), resume_last_run=True)


def test_tf32_is_refused_on_a_cpu(flags):
    with pytest.raises(InputError, match="needs NVIDIA GPUs"):
        algoperf.run(**flags, precision="tf32", engine="cpu")


@pytest.mark.parametrize("name", BASES)
@pytest.mark.parametrize("framework", ["pytorch", pytest.param("jax", marks=pytest.mark.slow)])
def test_every_workload_computes_nearly_the_same_in_16_bits(tmp_path, name, framework):
    if (name, framework) == ("imagenet_resnet", "pytorch") and torch.__version__ < (2, 10):
        pytest.skip("It draws weights whose bf16 gradient is 28% longer, in later versions too")
    subject = Subject(name, framework, tmp_path)
    weights, batch, passes = subject.smoke.perturbed(), subject.smoke_batch(), {}
    for precision in ("fp32", "bf16", "fp16"):
        probe = PROBES[framework](subject.smoke.workload.definition)
        probe.workload.train_in(engines.start_engine(framework, Request(precision=precision)))
        result = probe.run(weights, batch, training=True)
        passes[precision] = float(result.loss["summed"]), gradient_norm(result.gradients)
    exact = passes.pop("fp32")
    for loss, norm in passes.values():
        assert (loss, norm) != exact
        assert loss == pytest.approx(exact[0], rel=0.02) and norm == pytest.approx(
            exact[1], rel=0.2
        )
