"""The trials of a comparison, as far as the results so far decide them."""

import collections
import dataclasses

from algoperf.comparison.plan import Plan, Trial


@dataclasses.dataclass
class Agenda:
    trials: list[Trial] = dataclasses.field(default_factory=list)
    """The trials in the order in which they run, including those that have finished."""
    undecided: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    """For each workload, how many more trials are expected, beyond those in `trials`."""


def under_the_rules(plan: Plan) -> Agenda:
    """Each study tunes anew, on points that are drawn in advance."""
    agenda = Agenda()
    for study in range(plan.studies):
        stage, seed = f"study_{study}", plan.settings.rng_seed + study
        for number in range(1, plan.trials + 1):
            for index, workload in enumerate(plan.workloads):
                agenda.trials += [
                    Trial(plan.run(algorithm, workload, stage, seed), number)
                    for algorithm in plan.in_turn(study * plan.trials + number - 1 + index)
                    if number <= algorithm.trials
                ]
    return agenda
