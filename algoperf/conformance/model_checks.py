"""How the smoke-scale model behaves, on batches of its own data. These need no figures."""

import dataclasses
import importlib.util
from typing import Any

import numpy as np

from algoperf import workloads
from algoperf.conformance.compare import (
    NotApplicableError,
    array_gap,
    require,
    require_equal,
    within,
)
from algoperf.conformance.figure_checks import gradient_norm
from algoperf.conformance.subject import Subject
from algoperf.data import stream
from algoperf.engines.base import map_leaves
from algoperf.workloads import conversion, recipe
from algoperf.workloads.conversion import Arrays
from algoperf.workloads.links import Link

_FRAMEWORK_TOLERANCE = 1e-3
_DROPOUT_RATE = 0.1
_BATCHES = 8


def frameworks(subject: Subject) -> str:
    """JAX against PyTorch on the same weights: outputs, loss and every parameter's gradient."""
    if subject.framework != "jax":
        raise NotApplicableError("it is checked with JAX")
    if importlib.util.find_spec("torch") is None:
        raise NotApplicableError("PyTorch is not installed")
    other = dataclasses.replace(subject, framework="pytorch")
    definition = subject.smoke.workload.definition
    weights = subject.smoke.perturbed()
    converted = conversion.pytorch_arrays(definition, weights)
    require_equal("converted weights", conversion.jax_arrays(definition, converted), weights)
    batch, other_batch, gaps = subject.smoke_batch(), other.smoke_batch(), {}
    for mode, training in (("eval", False), ("train", True)):
        ours = subject.smoke.run(weights, batch, training, training)
        theirs = other.smoke.run(converted, other_batch, training, training)
        outputs = subject.traits.outputs
        gaps[f"{mode} outputs"] = array_gap(
            outputs(ours.logits, batch), outputs(theirs.logits, other_batch)
        )
        for name in ("summed", "n_valid_examples"):
            gaps[f"{mode} {name}"] = array_gap(ours.smoothed_loss[name], theirs.smoothed_loss[name])
    norm = gradient_norm(theirs.gradients)
    for link in workloads.weight_links(definition):
        if link.pytorch[0] in theirs.gradients:
            gap = _slope_difference(link, ours.gradients, theirs.gradients) / norm
            gaps[f"the gradient of {link.pytorch[0]}"] = gap
    worst = max(within(what, gap, _FRAMEWORK_TOLERANCE) for what, gap in gaps.items())
    return f"largest gap: {worst:.1e}"


def _slope_difference(link: Link, in_jax: Arrays, in_pytorch: Arrays) -> float:
    """Along one random direction, since the arrays need not correspond one to one."""
    steps = [recipe.uniform(f"step {name}", in_pytorch[name].shape) for name in link.pytorch]

    def slope(gradients: Arrays, names: tuple[str, ...], steps: Any) -> float:
        return sum(np.vdot(gradients[name], step) for name, step in zip(names, steps, strict=True))

    jax_slope = slope(in_jax, link.jax, link.to_jax(*steps))
    return float(abs(jax_slope - slope(in_pytorch, link.pytorch, steps)))


def batch_norm(subject: Subject) -> str:
    """Running statistics move in an updating step, and never in a frozen step or an eval."""
    weights, batch = subject.smoke.perturbed(), subject.smoke_batch()
    names = [name for name in weights if name.endswith(("_mean", "_var", "/mean", "/var"))]
    if not names:
        raise NotApplicableError("the model has no running statistics")
    before = {name: weights[name] for name in names}

    def run(training: bool, update: bool) -> tuple[np.ndarray, Arrays]:
        result = subject.smoke.run(weights, batch, training, update)
        return subject.traits.outputs(result.logits, batch), {
            name: result.state[name] for name in names
        }

    outputs, moved = run(True, True)
    for name in names:
        require(not np.array_equal(moved[name], before[name]), f"{name} does not move")
    flag_decides = subject.traits.update_flag_picks_statistics
    in_frozen_step = (
        run(False, False)[0] if flag_decides and subject.framework == "jax" else outputs
    )
    for _ in range(2):
        frozen_outputs, after = run(True, False)
        require_equal("statistics before and after a frozen step", after, before)
        within("a frozen step's outputs", array_gap(frozen_outputs, in_frozen_step), 1e-5)
    for update in (False,) if flag_decides else (False, True):
        eval_outputs, after = run(False, update)
        require_equal("statistics before and after an eval", after, before)
        require(array_gap(eval_outputs, outputs) > 1e-3, "an eval uses the batch's statistics")
    require_equal("updates before and after a freeze", run(True, True)[1], moved)
    return f"{len(names)} statistics"


def dropout(subject: Subject) -> str:
    """Each call takes its own rate; a rate of 0, and an eval, draw nothing."""
    weights, batch = subject.smoke.perturbed(), subject.smoke_batch()

    def run(rate: float, seed: int, training: bool = True) -> np.ndarray:
        result = subject.smoke.run(weights, batch, training, training, rate, seed)
        return subject.traits.outputs(result.logits, batch)

    plain, dropped = run(0.0, 0), run(_DROPOUT_RATE, 0)
    has_effect = not np.array_equal(dropped, plain)
    if subject.traits.has_dropout is not None:
        effect = "an" if has_effect else "no"
        require(has_effect == subject.traits.has_dropout, f"the dropout rate has {effect} effect")
    require(np.array_equal(run(0.0, 1), plain), "a rate of 0 is random after a higher one")
    require(np.array_equal(run(_DROPOUT_RATE, 0), dropped), "the seed does not decide the outputs")
    is_random = not np.array_equal(run(_DROPOUT_RATE, 1), dropped)
    require(is_random == has_effect, "dropout ignores the seed")
    in_eval = run(_DROPOUT_RATE, 1, training=False), run(0.0, 0, training=False)
    require(np.array_equal(*in_eval), "an eval depends on the dropout rate or the seed")
    return "the rate acts" if has_effect else "the model has none"


def steady_shapes(subject: Subject) -> str:
    """Batches and model state keep their shapes and types, so that JAX compiles once."""

    def form(tree: Any) -> Any:
        return map_leaves(lambda array: (array.shape, array.dtype.name), tree)

    batch, lay_out = subject.smoke_batch(), subject.smoke.workload.lay_out
    later = (form(subject.smoke_batch(position)) for position in range(1, _BATCHES))
    require(all(shapes == form(batch) for shapes in later), "training batches change shape")
    size = subject.data.definition.eval_batch_size
    in_evals = [
        form(lay_out(job().batch))
        for split in subject.data.examples
        for job in subject.data.eval_batches(split, size, 0, stream.Shard())
    ]
    require(all(shapes == in_evals[0] for shapes in in_evals), "eval batches change shape")
    weights = subject.smoke.perturbed()
    state = subject.smoke.run(weights, batch, training=True).state
    require_equal("states before and after a step", form(weights | state), form(weights))
    return f"{_BATCHES} training and {len(in_evals)} eval batches"
