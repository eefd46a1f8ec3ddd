"""One optax transform of each kind, by name alone, against the loop that its authors document."""

import functools

import jax
import jax.numpy as jnp
import optax
import pytest
from bare_loops import PLAIN, STEP_HINT, STEPS, assert_ends_alike, through_the_harness
from support import ASSETS


def plain_loop(transform, extras=lambda loss, params: {}):
    def train(params, losses):
        state = transform.init(params)
        for loss in losses:
            gradients = jax.grad(loss)(params)
            updates, state = transform.update(gradients, state, params, **extras(loss, params))
            params = optax.apply_updates(params, updates)
        return params

    return train


def lookahead_loop(params, losses):
    transform = optax.lookahead(optax.adamw(1e-3), sync_period=4, slow_step_size=0.5)
    params = optax.LookaheadParams.init_synced(params)
    state = transform.init(params)
    for loss in losses:
        updates, state = transform.update(jax.grad(loss)(params.fast), state, params)
        params = optax.apply_updates(params, updates)
    return params.fast


SCHEDULES = ASSETS / "optax_schedules.py"
JAX = {
    "optax.lookahead": (PLAIN | {"sync_period": 4}, lookahead_loop),
    "optax.contrib.mechanize": (
        PLAIN | {"lr": 1.0, "s_init": 1e-3},
        plain_loop(optax.contrib.mechanize(optax.adamw(1.0), s_init=1e-3)),
    ),
    "optax.contrib.sophia": (
        PLAIN,
        plain_loop(optax.contrib.sophia(1e-3), lambda loss, _: {"obj_fn": loss}),
    ),
    "optax.polyak_sgd": ({}, plain_loop(optax.polyak_sgd(), lambda loss, x: {"value": loss(x)})),
    f"{SCHEDULES}:own_schedule": (
        {},
        plain_loop(optax.adamw(optax.warmup_cosine_decay_schedule(0.0, 0.01, 2, STEP_HINT))),
    ),
    f"{SCHEDULES}:traceable_schedule": (
        {},
        plain_loop(optax.adamw(optax.cosine_decay_schedule(0.01, STEPS))),
    ),
}


@pytest.mark.parametrize("name", JAX, ids=lambda name: name.rpartition(":")[2])
@pytest.mark.slow_cases("mechanize", "sophia", "own_schedule")
def test_an_optax_transform_steps_as_in_a_bare_loop(tmp_path, name):
    point, train = JAX[name]
    run, code, batches = through_the_harness(tmp_path, name, "jax", point)
    model = code["model"]()
    form = jax.tree.structure(
        jax.eval_shape(model.init, jax.random.key(0), batches[0][0])["params"]
    )

    def loss(batch, params):
        return code["loss"](model.apply({"params": params}, batch[0]), batch[1]).mean()

    start = form.unflatten(map(jnp.asarray, run.first_weights.values()))
    end = train(start, [functools.partial(loss, batch) for batch in batches])
    assert_ends_alike(run, jax.tree.leaves(end))
