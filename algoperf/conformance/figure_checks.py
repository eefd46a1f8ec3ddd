"""The full-size model against figures that were measured on the benchmark's own code."""

import fnmatch
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from algoperf.conformance.compare import array_gap, figure_gap, require, require_equal, within
from algoperf.conformance.probes import LABEL_SMOOTHING, Pass
from algoperf.conformance.subject import Subject
from algoperf.workloads import recipe
from algoperf.workloads.conversion import Arrays

_STANDARD_ERRORS = 5
_ROUNDING = 0.005  # The figures have three digits.
_KEPT_SHARE = 0.9  # Of a running statistic, in an update.


def parameters(subject: Subject) -> str:
    """Parameter names, shapes and types; in PyTorch, their order too."""
    listed = subject.figures[f"{subject.framework}_parameters"]
    expected = {name: (shape, kind) for name, shape, kind, *_ in listed}
    found = subject.full.parameters()
    require_equal("the parameters", found, expected)
    if subject.framework == "pytorch":
        require(list(found) == list(expected), "the parameters are in another order")
    return f"{sum(math.prod(shape) for shape, _ in found.values()):,} in {len(found)} arrays"


def initial_spread(subject: Subject) -> str:
    """Each parameter's initial mean and deviation."""
    listed = subject.figures["pytorch_parameters"]
    weights = subject.to_pytorch(subject.full.workload.definition, subject.full.initial())
    exceptions = subject.traits.jax_spread if subject.framework == "jax" else {}
    for name, _, _, deviation, mean in listed:
        for pattern in exceptions:
            if fnmatch.fnmatch(name, pattern):
                deviation, mean = exceptions[pattern], 0
        array = weights[name].astype(np.float64)
        if array.size == 1 and mean not in (0, 1):
            continue  # One random number shows nothing of its distribution.
        # Both sides are single draws.
        noise = _STANDARD_ERRORS * deviation / math.sqrt(array.size)
        allowed = noise + _ROUNDING * deviation
        within(f"the initial deviation of {name}", abs(array.std() - deviation), allowed)
        allowed = math.sqrt(2) * noise + _ROUNDING * abs(mean)
        within(f"the initial mean of {name}", abs(array.mean() - mean), allowed)
    return f"{len(listed)} arrays"


def figures(subject: Subject) -> str:
    """Outputs, losses, the gradient's norm and running statistics, on given weights and inputs."""
    weights, worst = subject.figure_weights(), {}
    assert subject.traits.batch, "A workload with figures needs traits that make their inputs"
    for mode, training in (("eval", False), ("train", True)):
        batch = subject.traits.batch(subject.framework, training)
        result = subject.full.run(weights, batch, training, update_batch_norm=training)
        expected = subject.figures[mode]
        tolerance = _tolerance(subject, "tolerance" if training else "tolerance_eval")
        outputs = subject.traits.outputs(result.logits, batch)
        gaps = [("outputs", figure_gap(outputs, expected["outputs"])), *_losses(result, expected)]
        worst[mode] = max(within(f"{mode} {what}", gap, tolerance) for what, gap in gaps)
    worst["gradient norm"] = _gradient_norm(subject, result.gradients)
    _running_statistics(subject, weights | result.state)
    return "largest gaps: " + ", ".join(f"{what} {gap:.1e}" for what, gap in worst.items())


def gradient_norm(gradients: Arrays) -> float:
    return math.sqrt(sum(np.square(array, dtype=np.float64).sum() for array in gradients.values()))


def _tolerance(subject: Subject, name: str) -> float:
    return subject.figures.get(name, subject.figures["tolerance"])


def _losses(result: Pass, expected: dict[str, Any]) -> Iterator[tuple[str, float]]:
    smoothed = f"loss_label_smoothing_{LABEL_SMOOTHING}"
    for kind, loss in (("loss", result.loss), (smoothed, result.smoothed_loss)):
        for name, value in expected.get(kind, {}).items():
            yield f"{kind} {name}", array_gap(loss[name], value)


def _gradient_norm(subject: Subject, gradients: Arrays) -> float:
    train = subject.figures["train"]
    expected = train.get(f"{subject.framework}_grad_norm", train["grad_norm"])
    gap = array_gap(gradient_norm(gradients), expected)
    return within("the gradient's norm", gap, _tolerance(subject, "tolerance_grad_norm"))


def _running_statistics(subject: Subject, weights: Arrays) -> None:
    expected = subject.figures["train"].get("running_statistics", {})
    found = subject.to_pytorch(subject.full.workload.definition, weights) if expected else {}
    absolute = subject.traits.statistics_tolerance
    count = subject.traits.biased_jax_variance if subject.framework == "jax" else None
    for name, figure in expected.items():
        if count and name.endswith("running_var"):
            kept = _KEPT_SHARE * recipe.weights(name, figure["shape"])
            found[name] = kept + (found[name] - kept) * count / (count - 1)
        tolerance = absolute / figure["rms"] if absolute else subject.figures["tolerance"]
        within(name, figure_gap(found[name], figure), tolerance)
