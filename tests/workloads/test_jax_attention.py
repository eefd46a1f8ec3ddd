"""The language model recomputes the attention scores of long sequences."""

import functools

import jax
import numpy as np
import pytest

from algoperf.workloads.finewebedu_lm.jax_workload import attention


@pytest.mark.parametrize(("length", "keeps_scores"), [(64, True), (1025, False)])
def test_only_short_sequences_keep_their_scores_for_the_gradient(length, keeps_scores):
    inputs = list(np.random.default_rng(0).normal(size=(3, 1, length, 1, 4)).astype(np.float32))
    ours = jax.vjp(attention, *inputs)
    plain = jax.vjp(
        functools.partial(jax.nn.dot_product_attention, scale=1, is_causal=True), *inputs
    )
    assert any(each.size >= length**2 for each in jax.tree.leaves(ours[1])) == keeps_scores
    np.testing.assert_allclose(ours[0], plain[0], atol=1e-6)
    np.testing.assert_allclose(ours[1](inputs[0]), plain[1](inputs[0]), atol=1e-5)
