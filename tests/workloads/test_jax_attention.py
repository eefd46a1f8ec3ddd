"""The language model recomputes the attention scores of long sequences."""

import functools

import jax
import numpy as np
import pytest

from algoperf.workloads.finewebedu_lm.jax_workload import attention


@pytest.mark.parametrize(("length", "keeps_scores"), [(64, True), (1025, False)])
def test_only_short_sequences_keep_their_scores_for_the_gradient(length, keeps_scores):
    inputs = list(np.random.default_rng(0).normal(size=(3, 1, length, 1, 4)).astype(np.float32))
    kept = jax.eval_shape(lambda: jax.tree.leaves(jax.vjp(attention, *inputs)[1]))
    assert any(array.size >= length**2 for array in kept) == keeps_scores

    @functools.partial(jax.jit, static_argnums=0)
    def values_and_gradients(attend, inputs):
        values, pull_back = jax.vjp(attend, *inputs)
        return values, pull_back(inputs[0])

    plain_attention = functools.partial(jax.nn.dot_product_attention, scale=1, is_causal=True)
    ours, plain = (values_and_gradients(attend, inputs) for attend in (attention, plain_attention))
    np.testing.assert_allclose(ours[0], plain[0], atol=1e-6)
    np.testing.assert_allclose(ours[1], plain[1], atol=1e-5)
