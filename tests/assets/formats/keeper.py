"""A submission for either framework that checks what it gets back from a checkpoint.

The stored samples were written with this file, so its state must keep its shape.
"""

import collections

import numpy as np

from algoperf import spec

Pair = collections.namedtuple("Pair", "step half")


def get_batch_size(workload_name):
    return 4


def init_optimizer_state(workload, model_params, model_state, hyperparameters, rng):
    state = {"steps": collections.deque(maxlen=2), "generator": np.random.default_rng(0)}
    if isinstance(model_params, dict):
        import optax

        optimizer = optax.adam(hyperparameters.rate)
        return state | {"update": optimizer.update, "optax": optimizer.init(model_params)}
    import torch

    optimizer = torch.optim.Adam(model_params.parameters(), hyperparameters.rate)
    return state | {"torch": optimizer, "decay": torch.optim.lr_scheduler.StepLR(optimizer, 1)}


def data_selection(workload, input_queue, *_):
    return next(input_queue)


def update_params(
    workload, current_param_container, batch, optimizer_state, global_step, rng, **others
):
    params, state = current_param_container, optimizer_state
    if global_step:
        assert state["steps"][-1] == Pair(global_step - 1, (global_step - 1) / 2)
        np.testing.assert_allclose(sums(params, state), state["sums"], rtol=1e-12)
    assert state["generator"].random() == np.random.default_rng(0).random(global_step + 1)[-1]

    def loss(params):
        logits, _ = workload.model_fn(params, batch, None, spec.ForwardPassMode.TRAIN, rng, True)
        return workload.loss_fn(batch["targets"], logits)["summed"]

    if "torch" in state:
        assert state["decay"].last_epoch == global_step
        state["torch"].zero_grad()
        loss(params).backward()
        state["torch"].step()
        state["decay"].step()
    else:
        import jax
        import optax

        updates, state["optax"] = state["update"](jax.grad(loss)(params), state["optax"])
        params = optax.apply_updates(params, updates)
    state["steps"].append(Pair(global_step, global_step / 2))
    state["sums"] = sums(params, state)
    return state, params, None


def sums(params, state):
    """Of each weight and each of the optimizer's arrays."""
    if "torch" in state:
        moments = [x for each in state["torch"].state.values() for x in each.values()]
        arrays = [tensor.detach() for tensor in (*params.parameters(), *moments)]
    else:
        import jax

        arrays = jax.tree.leaves((params, state["optax"]))
    return [float(np.abs(np.asarray(array)).sum(dtype=np.float64)) for array in arrays]
