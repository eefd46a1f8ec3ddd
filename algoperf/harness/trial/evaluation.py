"""Evaluates every example of each split once, whatever the batch size, workers and ranks."""

import dataclasses
import itertools
import operator

from algoperf import spec
from algoperf.data import stream
from algoperf.engines.base import Engine
from algoperf.harness.trial.setup import Evals
from algoperf.workloads.base import DefinedWorkload, WorkloadData


@dataclasses.dataclass(frozen=True)
class Evaluator:
    engine: Engine
    workload: DefinedWorkload
    data: WorkloadData
    evals: Evals
    seed: int
    """Chooses the fixed sample of the training set."""

    def evaluate(
        self, params: spec.ParameterContainer, model_state: spec.ModelAuxiliaryState
    ) -> dict[str, float]:
        """Collective. Every rank gets the same metrics, named `<split>/<metric>`."""
        self.workload.align_ranks(params)
        return {
            f"{split}/{name}": value
            for split in self.evals.splits
            for name, value in self._evaluate_split(split, params, model_state).items()
        }

    def _evaluate_split(
        self, split: str, params: spec.ParameterContainer, model_state: spec.ModelAuxiliaryState
    ) -> dict[str, float]:
        engine, workload = self.engine, self.workload
        # Padding does not count, so the size may be rounded up to suit the devices.
        batch_size = self.evals.batch_size + -self.evals.batch_size % engine.device_count
        shard = stream.Shard(engine.rank, engine.world_size, engine.local_device_count)
        jobs = self.data.eval_batches(split, batch_size, self.seed, shard)
        own = []
        for batch in stream.prefetched(operator.call, jobs, self.evals.workers):
            placed = engine.place(workload.lay_out(batch.batch))
            outputs = engine.to_host(workload.predict(params, model_state, placed))
            own.append((batch.real, workload.tally(outputs, batch)))
        # Ordering by batch and then by rank restores the order of the examples.
        counts, tallies = zip(*itertools.chain(*zip(*engine.gather(own), strict=True)), strict=True)
        metrics = workload.summarize(tallies)
        return metrics if split == "train" else metrics | {"num_examples": sum(counts)}
