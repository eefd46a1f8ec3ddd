"""Submissions with every kind of state, and all that an exact resume must reproduce."""

from support import final_arrays, read_rows, without_times

# MNIST's model has no dropout, so these drop inputs, with the generators that models use.
DISTURBANCES = """
import os, signal

def disturb(step):
    fault, _, at = os.environ.get("FAULT", "").partition("@")
    if at != f"{step}" or os.environ.get("RANK", "0") != os.environ.get("VICTIM", "0"):
        return
    if fault == "torn":
        import numpy.lib.format
        numpy.lib.format.write_array = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
    else:
        os.kill(os.getpid(), getattr(signal, fault))

def log(workload, step, value):
    if workload.metrics_logger:
        workload.metrics_logger.append_scalar_metrics({"mine": value}, step)
"""
SUBMISSIONS = {
    "pytorch": {
        "top": DISTURBANCES
        + "import collections, random, numpy as np, torch, torch.distributed.nn\n"
        "from algoperf.pytorch_utils import pytorch_setup\nUSE_DDP, RANK, _, _ = pytorch_setup()",
        "init": """
            optimizer = torch.optim.AdamW(model_params.parameters(), 0.01)
            optimizer_state = {
                "optimizer": optimizer,
                "scheduler": torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: 0.99**t),
                "losses": collections.deque(maxlen=3),
                "shard": torch.zeros(1 + RANK),
                "calls": 0,
            }
        """,
        "update": """
            disturb(global_step)
            state, model = optimizer_state, current_param_container
            assert isinstance(model, torch.nn.parallel.DistributedDataParallel) == USE_DDP
            noise = 1 + random.random() + np.random.rand() + state["shard"].mean() / 1000
            inputs = {"inputs": torch.nn.functional.dropout(batch["inputs"], 0.3) * noise}
            mode = spec.ForwardPassMode.TRAIN
            logits, _ = workload.model_fn(model, inputs, None, mode, rng, True)
            loss = workload.loss_fn(batch["targets"], logits, batch["weights"])
            summed, count = loss["summed"], loss["n_valid_examples"]
            state["shard"] += summed.item()
            if USE_DDP:
                summed, count = map(torch.distributed.nn.all_reduce, (summed, count))
            (summed / count).backward()
            state["calls"] += 1
            if state["calls"] % 3 == 0:
                state["optimizer"].step()
                state["optimizer"].zero_grad()
                state["scheduler"].step()
            state["losses"].append(summed.item())
            log(workload, global_step, sum(state["losses"]) + len(eval_results))
        """,
    },
    "jax": {
        "top": DISTURBANCES
        + """
import collections, functools, jax, optax
from algoperf.jax_sharding_utils import replicate

@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=(2, 3))
def step(workload, update, state, params, batch, rng, rate):
    def loss(params):
        keep = jax.random.bernoulli(rng, 1 - rate, batch["inputs"].shape)
        inputs = {"inputs": batch["inputs"] * keep}
        mode = spec.ForwardPassMode.TRAIN
        logits, _ = workload.model_fn(params, inputs, None, mode, rng, True, dropout_rate=rate)
        return workload.loss_fn(batch["targets"], logits, None, rate)["summed"]
    value, gradients = jax.value_and_grad(loss)(params)
    updates, state = update(gradients, state, params)
    return state, optax.apply_updates(params, updates), value, batch["targets"] + 1
""",
        "init": """
            optimizer = optax.adamw(optax.cosine_decay_schedule(0.01, 50))
            state = replicate(optimizer.init(model_params))
            optimizer_state = state, optimizer.update, collections.deque(maxlen=2)
        """,
        "update": """
            disturb(global_step)
            state, update, shards = optimizer_state
            state, current_param_container, loss, shard = step(
                workload, update, state, current_param_container, batch, rng, 0.3
            )
            shards.append(shard)
            optimizer_state = state, update, shards
            log(workload, global_step, loss + sum(each.sum() for each in shards))
        """,
    },
}


def everything(folder):
    return (
        final_arrays(folder),
        without_times(read_rows(folder / "eval_measurements.csv")),
        without_times(read_rows(folder / "measurements.csv")),
    )
