"""`--count_passes`: the examples that went through the model."""

import pytest
from support import both_frameworks, checkpoint_steps, eval_rows

import algoperf


def passes(flags, **more):
    (result,) = algoperf.run(**flags | more, count_passes=True, tuning_search_space="none")
    assert result.error is None
    return [row["model_examples"] / row["examples"] for row in eval_rows(result.folder)]


@both_frameworks
@pytest.mark.parametrize(
    ("optimizer", "more", "expected"),
    [
        ("adamw", {}, 1),
        ("adamw", {"micro_batches": 2}, 1),
        ("sam", {}, 2),
        ("sam", {"workload": "ogbg"}, 2),
        ("schedule_free_adamw", {"workload": "cifar"}, 1),  # It refreshes BatchNorm for evals.
        ("adamw", {"workload": "librispeech_deepspeech"}, 1),
        ("adamw", {"workload": "wmt"}, 1),
    ],
    ids=["plain", "parts", "sam", "graphs", "refresh", "speech", "translation"],
)
@pytest.mark.slow_cases("graphs-jax", "refresh-jax", "speech", "translation")
def test_each_training_pass_counts_and_no_eval_does(flags, framework, optimizer, more, expected):
    assert set(passes(flags, framework=framework, optimizer=optimizer, **more)) == {expected}


@pytest.mark.parametrize("optimizer", ["torch.optim.LBFGS", "optax.lbfgs"])
def test_a_line_search_pays_for_its_passes(flags, optimizer):
    found = passes(flags, framework="", optimizer=optimizer, hparams="lr=0.5,warmup_factor=0")
    assert min(found) >= 2


def test_the_count_survives_a_resume(flags):
    passes(flags, optimizer="sam", max_global_steps=5)
    assert set(passes(flags, optimizer="sam", resume_last_run=True)) == {2}


def test_a_submission_that_bypasses_model_fn_pays_for_its_batches(own):
    (result,) = algoperf.run(**own(), count_passes=True)
    assert all(row["model_examples"] == row["examples"] for row in eval_rows(result.folder))


def test_a_checkpoint_period_leaves_only_the_last(flags):
    (result,) = algoperf.run(**flags, checkpoint_period_sec=1e6)
    assert checkpoint_steps(result.folder) == [result.global_step]
