"""The jobs of a comparison. Each one runs in a process of its own."""

import dataclasses
import logging
import math
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from absl import logging as absl_logging

from algoperf import engines, workloads
from algoperf.algorithms.delivery import Delivery
from algoperf.checkpoint import checkpoints
from algoperf.comparison import plan
from algoperf.definitions import Definition
from algoperf.engines import placement
from algoperf.engines.base import map_leaves
from algoperf.errors import InexactResumeError, InputError
from algoperf.harness import api, probing, provenance, resolution
from algoperf.harness.settings import RunSettings
from algoperf.harness.trial.progress import Status, Watcher
from algoperf.preflight import parts as preflight
from algoperf.preflight.findings import Problem
from algoperf.preflight.settings import CheckSettings
from algoperf.runlog import identity
from algoperf.tuning import axes


class _StatusPrinter(Watcher):
    """Prints the trial's status. The output also tells the pool that the trial does not hang."""

    def paused(self, status: Status) -> None:
        print(status, file=sys.stderr, flush=True)


def train(
    settings: RunSettings, folder: Path, planned: dict[str, Any], compiled: str | None = None
) -> None:
    """Runs one trial. Trials that are not timed may share JAX's cache in the folder `compiled`."""
    if compiled:
        os.environ[placement.UNTIMED_CACHE] = compiled
    logging.basicConfig(format="%(levelname)s %(message)s")
    absl_logging.get_absl_logger().setLevel(logging.INFO)
    definition = resolution.definition_of(settings, planned)
    facts = plan.algorithm_facts(settings)
    if "source" in definition:  # The fingerprint of a user's own workload covers its code.
        facts["data_fingerprint"] = workloads.find_data(
            definition, resolution.locations_of(settings)
        ).fingerprint
    facts |= provenance.workload_facts(definition)
    changed = [change.subject for change in identity.differences(planned, facts)]
    if facts["search space"] != planned["search space"]:
        changed.append("the search space")
    if changed:
        raise changed_meanwhile(changed[0], settings.experiment_name)
    try:
        api.run_here_or_in_ranks(settings, _StatusPrinter(), planned)
    except InexactResumeError as error:
        absl_logging.warning("This trial starts again. %s", error)
        checkpoints.remove(folder)
        api.run_here_or_in_ranks(settings, _StatusPrinter(), planned)


def changed_meanwhile(what: str, owner: str | None) -> InputError:
    return InputError(
        f"{owner}: {what} has changed while trials were running. Run the command again."
    )


def read_space(settings: RunSettings, probes: bool) -> axes.Space:
    engine, source = engines.start_engine(settings.framework), resolution.source_of(settings)
    prober = probing.Prober(source, settings.workload, resolution.definition_of(settings), engine)
    return axes.read(
        resolution.tuning_of(settings), source, prober.find if probes else lambda _: Delivery()
    )


def check(run: RunSettings, named: list[str], trained: list[str]) -> list[tuple[str, Problem]]:
    """Does what `algoperf check` does, but trains only on the `trained` workloads."""
    shared = {field.name for field in dataclasses.fields(CheckSettings)} & vars(run).keys()
    flags = {name: getattr(run, name) for name in shared}
    flags.update(workloads=named, data_dir=None)
    settings, found = CheckSettings(**flags), []
    with tempfile.TemporaryDirectory() as scratch:
        for subject in (preflight.LOADING, preflight.SEARCH_SPACE, preflight.BATCH_SIZES, *trained):
            problems = preflight.problems(settings, run.framework, subject, Path(scratch))
            found += [(subject, problem) for problem in problems if problem.status != "passed"]
            if any(problem.status == "failed" for problem in problems):
                break
    return found


def count_training_examples(settings: RunSettings, definition: Definition) -> int | None:
    """Returns None for a stream of unknown length."""
    engines.start_engine(settings.framework)
    prepared = workloads.find_data(definition, resolution.locations_of(settings))
    data = workloads.open_data(definition, prepared)
    return data.epoch_size if data.definition.num_train_examples else None


def count_parameters(definitions: list[Definition], framework: str) -> list[int]:
    def count(definition: Definition) -> int:
        sizes: list[int] = []
        shapes = workloads.build_workload(definition, framework).param_shapes
        map_leaves(lambda shape: sizes.append(math.prod(shape.shape_tuple)), shapes)
        return sum(sizes)

    return list(map(count, definitions))
