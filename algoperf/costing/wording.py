"""The costs as a table and in sentences."""

import statistics
from collections.abc import Iterator, Sequence

from algoperf.costing import memory
from algoperf.costing.procedure import Cost
from algoperf.scoring.tables import Table, factor

CAUTION = (
    "These ratios hold for this device and these batches only. On a GPU, and with a batch that is "
    "spread over several, they may be very different."
)


def heading(first: Cost) -> str:
    weights = f"{first.parameters:,} parameters ({memory.in_words(first.weight_bytes)})"
    return f"{first.workload} has {weights}. It was timed on {first.device}."


def table(costs: Sequence[Cost]) -> Table:
    first = costs[0]
    rows = [
        [
            cost.algorithm,
            f"{cost.batch_size:,}",
            _time(cost.pass_sec) + " (scaled)" * _is_scaled(cost),
            f"{cost.passes:.3g}",
            _update(cost),
            _time(cost.step_sec),
            memory.in_words(cost.state_bytes),
            factor(cost.state_bytes / first.weight_bytes),
        ]
        for cost in costs
    ]
    headings = ["Algorithm", "Batch", "Pass", "Passes", "Update", "Whole step", "State"]
    return Table([*headings, "State/weights"], rows)


def sentences(costs: Sequence[Cost]) -> Iterator[str]:
    first, *others = costs
    share = first.update_sec / first.step_sec
    yield f"The update is {share:.1%} of a step of {first.algorithm}."
    for cost in others:
        about = "an estimated " if _is_scaled(cost) or _is_scaled(first) else ""
        batches = f"at a batch of {cost.batch_size:,}"
        if cost.batch_size != first.batch_size:
            batches += f" against {first.batch_size:,}"
        ratio = factor(cost.step_sec / first.step_sec)
        yield (
            f"A whole step of {cost.algorithm} takes {about}{ratio} as long as one of "
            f"{first.algorithm}, {batches}."
        )
    if any(map(_is_scaled, costs)):
        yield (
            f"The forward and backward pass was timed on a batch of {first.timed_batch_size:,}, "
            "and its time was scaled in proportion. A small batch often takes longer for each "
            "example, which would make an update look cheaper. --batch_size times another batch."
        )
    for cost in costs:
        if cost.passes_are_timed:
            yield (
                f"The step of {cost.algorithm} grows with the batch as {cost.passes:.2g} passes "
                "would, so that figure replaces the count of its calls of the model."
            )
    steps = ", ".join(f"{cost.timed_steps} steps of {cost.algorithm}" for cost in costs)
    yield f"Each update is a mean over whole periods of its work: {steps}."


def overall(by_workload: Sequence[Sequence[Cost]]) -> Iterator[str]:
    """A comparison's break-even is a geometric mean too."""
    firsts, *others = zip(*by_workload, strict=True)
    for costs in others if len(firsts) > 1 else ():
        ratios = (cost.step_sec / first.step_sec for cost, first in zip(costs, firsts, strict=True))
        yield (
            f"In the geometric mean over {len(costs)} workloads, a whole step of "
            f"{costs[0].algorithm} takes {factor(statistics.geometric_mean(ratios))} as long as "
            f"one of {firsts[0].algorithm}."
        )


def _is_scaled(cost: Cost) -> bool:
    return cost.batch_size != cost.timed_batch_size


def _update(cost: Cost) -> str:
    if cost.update_sec < cost.update_error_sec:
        return f"under {_time(cost.update_sec + cost.update_error_sec)}"
    return f"{_time(cost.update_sec)} ± {cost.update_error_sec / (cost.update_sec or 1):.0%}"


def _time(seconds: float) -> str:
    if seconds >= 100:
        return f"{seconds:,.0f} s"
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"
