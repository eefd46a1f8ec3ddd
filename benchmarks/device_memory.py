"""Each full-size workload's peak memory on one of four GPUs, worked out without any.

    python benchmarks/device_memory.py pytorch|jax [WORKLOAD...]

NAdamW takes a step at the official batch, and then an eval batch is scored. PyTorch runs eagerly
on meta tensors, with CUDA's kernels for attention and dropout. JAX's figures are XLA's own, for
four CPU devices. Neither counts the libraries' workspaces or the allocator's waste.
"""

import argparse
import contextlib
import math
import os
import weakref
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np

from algoperf import workloads
from algoperf.costing.batches import full_lengths
from algoperf.definitions import Definition, load_definition
from algoperf.engines.base import map_leaves
from algoperf.loader.sources import resolve
from algoperf.rules import DEFAULT_RULES, FRAMEWORKS, RULES

DEVICES, GIB_OF_A_GPU = 4, 40
KEY = np.zeros(2, np.uint32)
SPEECH_FRAMES = 500
# For a CPU, XLA would run operations side by side, and recompute long before that is needed.
AS_FOR_A_GPU = (
    "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "--xla_disable_hlo_passes=cse_barrier_expander",
)


class Meter:
    """The bytes of those storages that are still alive."""

    def __init__(self) -> None:
        self.peak = self._total = 0
        self._sizes: dict[int, int] = {}

    def add(self, storage: Any) -> None:
        if id(storage) not in self._sizes:
            self._sizes[id(storage)] = storage.nbytes()
            self._total += storage.nbytes()
            self.peak = max(self.peak, self._total)
            weakref.finalize(storage, self._remove, id(storage))

    def _remove(self, key: int) -> None:
        self._total -= self._sizes.pop(key)


def batch_of(
    definition: Definition, framework: str, training: bool, devices: int, empty: Callable[..., Any]
) -> Any:
    """The share of so many devices. `empty(shape, like)` makes each array."""
    name, sample = definition.name, workloads.traits_of(definition).batch
    size = definition.baseline_batch_size if training else definition.eval_batch_size
    assert sample
    batch = sample(framework, training)
    if name == "fastmri":
        batch |= dict.fromkeys(("mean", "std", "volume_max"), batch["weights"])

    def enlarged(array: np.ndarray) -> Any:
        rows = size // DEVICES
        if name == "ogbg":  # Graphs, nodes and edges, with room for one graph of padding.
            rows = (rows + 1) * len(array) // len(batch["targets"])
        lengths = (full_lengths(definition).get(each, each) for each in array.shape[1:])
        return empty((devices * rows, *lengths), array)

    return map_leaves(enlarged, batch)


def in_pytorch(definition: Definition) -> tuple[int, int]:
    import torch
    from torch.nn import functional
    from torch.overrides import TorchFunctionMode
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    from algoperf.engines.pytorch import process

    meter = Meter()

    class Metered(TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            outputs = op(*args, **kwargs or {})
            for each in tree_leaves(outputs):
                if torch.is_tensor(each) and each.is_meta:
                    meter.add(each.untyped_storage())
            return outputs

    def lstm(rows: Any, sizes: Any, state: Any, weights: Any, *_: Any) -> Any:
        """All frames at once. As cuDNN does, it keeps the gates and the cells for the way back."""
        outputs = []
        for from_input, from_hidden, *biases in (weights[:4], weights[4:]):
            before = rows.new_empty(len(rows), from_hidden.shape[1])
            gates = (rows @ from_input.T + before @ from_hidden.T + sum(biases)).sigmoid()
            enter, _forget, candidate, leave = gates.chunk(4, dim=1)
            outputs.append(leave * (enter * candidate).tanh())
        return torch.cat(outputs, dim=1), *state

    def attention(q: Any, k: Any, v: Any, attn_mask: Any = None, *_: Any, **__: Any) -> Any:
        bias = None if attn_mask is None else attn_mask.to(q.dtype).expand(*q.shape[:3], k.shape[2])
        return torch.ops.aten._scaled_dot_product_efficient_attention(q, k, v, bias, True)[0]

    def dropout(x: Any, p: float, training: bool, inplace: bool) -> Any:
        return torch.native_dropout(x, p, True)[0] if p and training else x

    stand_ins: dict[Any, Callable[..., Any]] = {
        functional.scaled_dot_product_attention: attention,
        functional.dropout: dropout,
        torch.lstm: lstm,
        # These two read lengths, and a meta tensor has no values.
        torch.Tensor.cpu: lambda lengths: torch.full(lengths.shape, SPEECH_FRAMES),
        functional.ctc_loss: lambda scores, *_, **__: scores.exp().sum(dim=(0, 2)),
    }

    class AsOnCuda(TorchFunctionMode):
        def __torch_function__(self, f: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            return stand_ins.get(f, f)(*args, **kwargs or {})

    def batch(training: bool) -> Any:
        def empty(shape: tuple[int, ...], like: np.ndarray) -> torch.Tensor:
            return torch.empty(shape, dtype=torch.from_numpy(like).dtype, device="meta")

        return batch_of(definition, "pytorch", training, 1, empty)

    torch.__future__.set_swap_module_params_on_conversion(True)  # Tied weights stay tied.
    process.choose(torch.device("meta"), is_data_parallel=False)
    workload: Any = workloads.build_workload(definition, "pytorch")
    workload.translate = lambda params, inputs, length: inputs  # Beam search needs values too.
    nadamw, (model, _) = resolve("nadamw", "pytorch").load(), workload.init_model_fn(KEY)
    no_autocast = mock.patch("torch.autocast", lambda *_, **__: contextlib.nullcontext())
    with no_autocast, AsOnCuda(), Metered():
        for tensor in (*model.parameters(), *model.buffers()):
            meter.add(tensor.untyped_storage())
        _ddp_buckets = [torch.empty_like(each) for each in model.parameters()]
        state = nadamw.init_optimizer_state(workload, model, None, None, KEY)
        given = {"optimizer_state": state, "current_param_container": model, "model_state": None}
        for step in range(2):
            nadamw.update_params(**given, batch=batch(True), global_step=step, rng=KEY)
        assert nadamw.prepare_for_eval
        nadamw.prepare_for_eval(**given, rng=KEY)
        in_a_step, meter.peak = meter.peak, 0
        workload.predict(model, None, batch(False))
    return in_a_step, meter.peak


def in_jax(definition: Definition) -> tuple[int, int]:
    import jax

    from algoperf.engines.jax.engine import BATCH_AXIS, sharding

    workload: Any = workloads.build_workload(definition, "jax")
    nadamw, trainers = resolve("nadamw", "jax").load(), []

    def initialise() -> Any:
        weights = workload.init_variables(jax.numpy.asarray(KEY))
        trainers.append(nadamw.init_optimizer_state(workload, *weights, None, KEY))
        return trainers[0].state, weights

    def abstract(shape: tuple[int, ...], like: Any, *axes: str) -> jax.ShapeDtypeStruct:
        dtype = jax.dtypes.canonicalize_dtype(like.dtype)
        return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding(*axes))

    def batch(training: bool) -> Any:
        return batch_of(definition, "jax", training, DEVICES, lambda *x: abstract(*x, BATCH_AXIS))

    def peak(function: Any, *arguments: Any) -> int:
        sizes = function.lower(*arguments).compile().memory_analysis()
        held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        return held + sizes.temp_size_in_bytes

    state, weights = jax.tree.map(lambda x: abstract(x.shape, x), jax.eval_shape(initialise))
    moments = sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(state))
    return (
        peak(trainers[0].train_step, state, weights, batch(True), KEY),
        peak(jax.jit(workload.predict), *weights, batch(False)) + moments,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=FRAMEWORKS)
    parser.add_argument("workloads", nargs="*", default=RULES[DEFAULT_RULES].workloads)
    options = parser.parse_args()
    os.environ.update(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=str(DEVICES))
    os.environ["XLA_FLAGS"] = " ".join(AS_FOR_A_GPU)
    for name in options.workloads:
        definition = load_definition(name, framework=options.framework)
        is_jax = options.framework == "jax"
        share = definition.get("gpu", {}).get("jax_memory_fraction", 0.75) if is_jax else 1
        step, evaluation = (each / 2**30 for each in (in_jax if is_jax else in_pytorch)(definition))
        print(
            f"{name} in {options.framework}: {step:.1f} GiB in a step, {evaluation:.1f} in an "
            f"eval, of {share * GIB_OF_A_GPU:.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
