"""What a check is given: one workload in one framework, at the sizes that checks use."""

import dataclasses
import functools
import importlib.resources
from pathlib import Path
from typing import Any

from algoperf import engines, files, workloads
from algoperf.conformance.compare import NotApplicableError
from algoperf.conformance.probes import PROBES, Probe
from algoperf.data import stream
from algoperf.data.store import Locations
from algoperf.definitions import Definition, load_definition
from algoperf.harness.settings import SPLITS
from algoperf.harness.trial.evaluation import Evaluator
from algoperf.harness.trial.setup import Evals
from algoperf.workloads import conversion, recipe
from algoperf.workloads.base import WorkloadData
from algoperf.workloads.conversion import Arrays
from algoperf.workloads.traits import Traits


def figures_file(workload: str) -> Path:
    package = importlib.resources.files(load_definition(workload).code)
    return Path(str(package), "figures", f"{workload}.json")


@dataclasses.dataclass(frozen=True)
class Subject:
    name: str
    framework: str
    scratch: Path

    @functools.cached_property
    def traits(self) -> Traits:
        return workloads.traits_of(load_definition(self.name))

    @functools.cached_property
    def figures(self) -> dict[str, Any]:
        """A variant's file holds only what differs from its base's."""
        if not (own := figures_file(self.name)).is_file():
            raise NotApplicableError("the benchmark has no figures for it")
        base = figures_file(load_definition(self.name).base_name)
        return files.read_json(base) | files.read_json(own)

    @functools.cached_property
    def full(self) -> Probe:
        overrides = {**self.traits.overrides, **self.traits.figure_overrides}
        return PROBES[self.framework](load_definition(self.name, overrides=overrides))

    @functools.cached_property
    def smoke(self) -> Probe:
        definition = load_definition(self.name, "smoke", overrides=self.traits.overrides)
        return PROBES[self.framework](definition)

    @functools.cached_property
    def data(self) -> WorkloadData:
        definition = self.smoke.workload.definition
        return workloads.open_data(
            definition, workloads.find_data(definition, Locations(self.scratch))
        )

    def smoke_batch(self, position: int = 0) -> stream.Batch:
        batches = self.data.train_batches(self.data.definition.batch_size, 0, stream.Shard())
        return self.smoke.workload.lay_out(batches(position))

    def figure_weights(self) -> Arrays:
        listed = self.figures["pytorch_parameters"] + self.figures["pytorch_statistics"]
        weights = {name: recipe.weights(name, shape) for name, shape, *_ in listed}
        definition = self.full.workload.definition
        return conversion.jax_arrays(definition, weights) if self.framework == "jax" else weights

    def to_pytorch(self, definition: Definition, weights: Arrays) -> Arrays:
        is_jax = self.framework == "jax"
        return conversion.pytorch_arrays(definition, weights) if is_jax else weights

    def evaluate(self, batch_size: int) -> dict[str, float]:
        """Runs the harness's own eval on fixed weights. Every rank must call it."""
        engine = engines.start_engine(self.framework)
        splits = tuple(split for split in SPLITS if split in self.data.examples)
        evaluator = Evaluator(engine, self.smoke.workload, self.data, Evals(splits, batch_size), 0)
        weights = self.smoke.perturbed()
        if self.framework == "pytorch" or not self.traits.jax_evals_in_float64:
            return evaluator.evaluate(*self.smoke.native(weights))
        import jax.experimental

        home: Any = jax if hasattr(jax, "enable_x64") else jax.experimental  # As in JAX 0.7.
        with home.enable_x64():
            doubled = {name: array.astype(float) for name, array in weights.items()}
            return evaluator.evaluate(*self.smoke.native(doubled))
