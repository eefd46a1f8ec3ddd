import jax
import pytest

from algoperf.workloads.jax_dropout import _bernoulli


@pytest.mark.parametrize(
    ("make_key", "chance", "shape"),
    [
        (jax.random.PRNGKey, 0.9, (70, 1, 30)),
        (jax.random.PRNGKey, 1.0, (999,)),
        (jax.random.PRNGKey, 0.5, ()),
        (jax.random.key, 0.3, (99,)),
    ],
)
def test_the_masks_are_those_of_jax_random(make_key, chance, shape):
    for key in jax.random.split(make_key(7), 3):
        ours = jax.jit(_bernoulli, static_argnums=2)(key, chance, shape)
        assert ours.tolist() == jax.random.bernoulli(key, chance, shape).tolist()
