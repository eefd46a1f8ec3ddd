"""Time beam search with its key-value cache, against the same search with none.

    python benchmarks/beam_search.py pytorch|jax [--sentences=32]

The model is WMT's at a quarter of its width and vocabulary. Its random weights end no hypothesis,
so every step runs. The baseline too encodes once, and makes logits only for the last position.
"""

import argparse
import functools
import time
from typing import Any

import numpy as np
import ratios

import algoperf
from algoperf.engines.base import map_leaves
from algoperf.workloads.wmt import beam_search
from algoperf.workloads.wmt.beam_search import BEAMS

LENGTH, SOURCE_LENGTH, TURNS = 64, 32, 2
MODEL = {"model.width": 256, "model.mlp_width": 256, "model.heads": 4, "model.vocab_size": 8000}


def uncached(framework: str, ops: beam_search.Operations, model: Any, inputs: Any) -> Any:
    constant, sentences = ops.from_numpy, len(inputs)
    each_beam = constant(np.arange(sentences).repeat(BEAMS))
    sources = map_leaves(lambda x: x[each_beam], model.encode({"inputs": inputs}, 0.0))
    source_mask = (inputs > 0)[each_beam][:, None]
    causal, steps = constant(np.tri(LENGTH, dtype=bool)[None]), constant(np.arange(LENGTH))

    def decode(tokens: Any, position: Any, seen: Any, history: Any) -> tuple[Any, Any]:
        history = ops.where(steps[:, None] == position, tokens[:, None], history)
        prefixes = (history[:, None] * seen.reshape(sentences, BEAMS, LENGTH, BEAMS)).sum(-1)
        # A compiled loop cannot change its shapes.
        stop = LENGTH if framework == "jax" else position + 1
        masks = causal[:, :stop, :stop], source_mask
        x = model.decode(prefixes.reshape(-1, LENGTH)[:, :stop], None, sources, masks, 0.0)
        last = (x[0] if framework == "jax" else x)[:, position]
        return model.logits(last).reshape(sentences, BEAMS, -1), history

    history = constant(np.zeros((sentences, LENGTH, BEAMS), np.int32))
    return beam_search.search(ops, decode, history, sentences, LENGTH)[0]


def searches(framework: str, sentences: int) -> list[Any]:
    """The cached and the uncached one, compiled, as functions of nothing."""
    workload: Any = algoperf.load_workload("wmt", framework, overrides=MODEL)
    params, _ = workload.init_model_fn(np.zeros(2, np.uint32))
    inputs = np.random.default_rng(0).integers(3, 8000, (sentences, SOURCE_LENGTH), np.int32)
    if framework == "pytorch":
        import torch

        from algoperf.workloads.wmt.pytorch_workload import operations

        torch.set_grad_enabled(False)
        ops, tensor = operations(torch.device("cpu")), torch.from_numpy(inputs)
        return [
            lambda: workload.translate(params, tensor, LENGTH),
            lambda: uncached(framework, ops, params, tensor),
        ]
    import jax

    from algoperf.workloads.wmt.jax_model import Transformer
    from algoperf.workloads.wmt.jax_workload import OPERATIONS

    def without_cache(params: Any, inputs: Any) -> Any:
        model = Transformer(workload.architecture)

        class Methods:
            def __getattr__(self, name: str) -> Any:
                return functools.partial(model.apply, {"params": params}, method=name)

        return uncached(framework, OPERATIONS, Methods(), inputs)

    functions = functools.partial(workload.translate, length=LENGTH), without_cache
    compiled = (jax.jit(each).lower(params, inputs).compile() for each in functions)
    return [functools.partial(each, params, inputs) for each in compiled]


def take_turn(cached: Any, plain: Any) -> list[float]:
    seconds, results = [], []
    for search in (plain, cached):
        began = time.perf_counter()
        results.append(np.asarray(search()))
        seconds.append(time.perf_counter() - began)
    assert np.array_equal(results[0], results[1]) and results[0][:, -1].all()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=("pytorch", "jax"))
    # One GPU's share of an eval batch, on the benchmark's four.
    parser.add_argument("--sentences", type=int, default=32)
    flags = parser.parse_args()
    both = searches(flags.framework, flags.sentences)
    name = f"A {flags.framework} search of {flags.sentences} sentences uncached, over cached"
    ratios.show(name, [take_turn(*both) for _ in range(TURNS)], "s", "at least 5x")


if __name__ == "__main__":
    main()
