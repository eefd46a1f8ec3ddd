"""A user's workload, as far as it is the same in both frameworks."""

import abc
import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from absl import logging

from algoperf import spec
from algoperf.data import stream
from algoperf.definitions import Definition
from algoperf.errors import InputError, suggest
from algoperf.workloads.base import DefinedWorkload, EvalBatch, Role
from algoperf.workloads.own import calls, data, losses, streams, trees
from algoperf.workloads.own.dataflow import Modes, Trace
from algoperf.workloads.own.loss_checks import LossChecks
from algoperf.workloads.own.losses import Losses
from algoperf.workloads.own.metrics import Metrics
from algoperf.workloads.own.outputs import Outputs
from algoperf.workloads.own.roles import Parameter, Roles, listed
from algoperf.workloads.own.source import accepted, source_of

Tracer = Callable[[Any, bool], Trace]
"""Takes inputs in NumPy, and whether to train."""


class Examination(NamedTuple):
    """What a spare copy of the model showed on a few examples."""

    roles: Roles
    outputs: Outputs
    """The model's outputs in eval mode."""
    batch_statistics: list[str]
    """The layers that use the batch's statistics in evals too."""
    warnings: list[str]


class _Tally(NamedTuple):
    loss: float
    weight: float
    for_metrics: Any
    of_streams: str = ""
    """The checksum of the streamed eval data."""


class OwnWorkload(DefinedWorkload):
    separator: str
    """It joins the parts of a parameter's name."""
    detached: Callable[..., spec.Tensor]
    arrays_in: Callable[..., list[spec.Tensor]]
    """Lists the arrays in the outputs, in the same order as in a trace."""
    arguments: calls.Passing
    """How the model takes its inputs. It is set when the first model is built."""

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        self.source = source_of(definition)
        self.smooths = bool(accepted(self.source.loss, label_smoothing=None))
        self._names_mode = bool(accepted(self.source.loss, training=None))
        self._in_batch_loss = definition.get("in_batch_loss", False)
        self._has_classes = self.loss_type is spec.LossType.SOFTMAX_CROSS_ENTROPY
        self._metrics = Metrics(self.source) if self.source.metrics else None
        self._checks = LossChecks(
            self.source.path, self.loss_type, self.losses_on_host, self._metrics
        )

    @abc.abstractmethod
    def spare_model(self) -> tuple[list[Parameter], Tracer]: ...

    def require_switch(self, training: Modes, evaluation: Modes) -> None:
        """Refuses a model that has a training mode which we cannot switch."""

    @abc.abstractmethod
    def losses_on_host(self, outputs: Any, targets: Any, training: bool = False) -> Losses:
        """Calls `losses` with NumPy arrays, and returns NumPy arrays."""

    def generators_kept(self) -> contextlib.AbstractContextManager[None]:
        """Restores the global random generators, so that trying the user's code alters no run."""
        return streams.generators_kept()

    @functools.cached_property
    def some_inputs(self) -> Any:
        """The inputs of one training example."""
        with self.generators_kept():
            return data.examples_at(self.source, "train", [0])["inputs"]

    def init_model_fn(self, rng: spec.RandomState) -> spec.ModelInitState:
        for warning in self.examination.warnings:
            logging.warning("%s: %s", self.source.path, warning)
        return super().init_model_fn(rng)  # type: ignore[safe-super]

    @functools.cached_property
    def examination(self) -> Examination:
        with self.generators_kept():
            parameters, trace = self.spare_model()
            batch, training = self._first_trace(trace)
            count = trees.length(batch)

            def smaller(train: bool) -> Trace | None:
                return trace(trees.rows_of(batch["inputs"], [0, 1]), train) if count > 1 else None

            evaluation = trace(batch["inputs"], False)
            self.require_switch(training.modes, evaluation.modes)
            if dropping := [name for name, is_on in evaluation.modes.dropouts.items() if is_on]:
                raise InputError(
                    f"{self.source.path}: dropout stays on in evals, in {listed(dropping)}. Pass "
                    "it the model's mode: training=self.training in PyTorch, or "
                    "deterministic=not train in Flax."
                )
            outputs = Outputs.of(evaluation, count, smaller(False))
            self._try_loss(self._checks, outputs, batch["targets"])
            if self._names_mode or [array.shape for array in training.outputs] != outputs.shapes:
                in_training = Outputs.of(training, count, smaller(True))
                evaluate = functools.partial(self.losses_on_host, training=True)
                checks = self._checks._replace(evaluate=evaluate, metrics=None)
                self._try_loss(checks, in_training, batch["targets"])
        roles = Roles(parameters, training, self.definition)
        unfrozen = [name for name, is_on in evaluation.modes.batch_norms.items() if is_on]
        args, kwargs = self.arguments(batch["inputs"])
        unused = [] if args else [name for name in batch["inputs"] if name not in kwargs]
        warnings = _warnings(training.modes, unfrozen, unused)
        return Examination(roles, outputs, unfrozen, list(warnings))

    def _first_trace(self, trace: Tracer) -> tuple[stream.Batch, Trace]:
        """The batch holds two examples twice, so that its half differs in the batch axes only."""
        first, second = data.unlike_rows(self.source)
        if self.definition.batch_size == 1:  # The examples may then differ in shape.
            second = first
        batch = data.examples_at(self.source, "train", [first, second] * 2)
        try:
            return batch, trace(batch["inputs"], True)
        except Exception as error:
            if self.definition.batch_size > 1:
                error.add_note("Before training, the model is tried on 2 and on 4 examples.")
                raise
        batch = trees.rows_of(batch, [0])
        return batch, trace(batch["inputs"], True)

    def _try_loss(self, checks: LossChecks, outputs: Outputs, targets: Any) -> None:
        found = checks.losses(outputs, targets)
        if outputs.examples > 1 and not self._in_batch_loss:
            checks.require_own_rows(outputs, targets)
        if metrics := checks.metrics:
            metrics.require_examples_first(outputs)
            metrics.attempt(outputs.tree, targets, _weights_of(found))
        for others in (targets, *data.sampled_targets(self.source, like=targets)):
            if losses_of_others := checks.attempt(outputs, others):
                checks.require_masks_heeded(outputs, others, losses_of_others)
                if self._has_classes and isinstance(others, np.ndarray):
                    checks.require_undiluted(outputs, others, losses_of_others)

    def parameter_type(self, path: Sequence[str]) -> spec.ParameterType:
        return self.examination.roles.types[self.separator.join(path)]

    def parameter_role(self, name: str, kind: spec.ParameterType) -> Role:
        return self.examination.roles.roles[name]

    def is_output_params(self, param_key: spec.ParameterKey) -> bool:
        return self.examination.roles.is_output(param_key)

    def losses(
        self, outputs: Any, targets: Any, training: bool = False, label_smoothing: float = 0.0
    ) -> Losses:
        extra: dict[str, Any] = {"label_smoothing": label_smoothing} if self.smooths else {}
        extra |= {"training": training} if self._names_mode else {}
        labels = targets if self._has_classes else None
        returned = self.source.loss(calls.with_fields(outputs), targets, **extra)
        return losses.read(returned, trees.length(targets), labels, self.arrays, self.source.path)

    def loss_fn(
        self,
        label_batch: Any,
        logits_batch: Any,
        mask_batch: spec.Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, spec.Tensor]:
        values, weights, _ = self.losses(logits_batch, label_batch, True, label_smoothing)
        if weights is not None:
            return losses.weighted_sum(values, self.detached(weights), mask_batch, self.arrays)
        per_example = values if values.ndim == 1 else values.reshape(len(values), -1).mean(1)
        return self.masked_sum(per_example, mask_batch)

    def eval_outputs(
        self,
        params: spec.ParameterContainer,
        model_state: spec.ModelAuxiliaryState,
        batch: Any,
        rng: spec.RandomState,
    ) -> dict[str, Any]:
        logits, _ = self.model_fn(params, batch, model_state, spec.ForwardPassMode.EVAL, rng, False)
        values, weights, has_own_weights = self.losses(logits, batch["targets"])
        return {
            # An engine fetches arrays by their rows, so a scalar is repeated for each example.
            "outputs": [
                array if array.ndim else self.arrays.broadcast_to(array, (len(values),))
                for array in self.arrays_in(logits)
            ],
            "losses": values,
            "own weights" if has_own_weights else "weights": weights,
        }

    def tally(self, outputs: dict[str, Any], batch: EvalBatch) -> _Tally | InputError:
        try:
            with self.generators_kept():
                of_streams = data.checksum_of_streams(self.source)
                return self._tally(outputs, batch)._replace(of_streams=of_streams)
        except InputError as refusal:
            return refusal  # All ranks must raise it, or the others would wait for this one.

    def _tally(self, predicted: dict[str, Any], batch: EvalBatch) -> _Tally:
        examination, targets, real = self.examination, batch.batch["targets"], range(batch.real)
        pairs = zip(predicted["outputs"], examination.outputs.shapes, strict=True)
        arrays = [array if shape else array[0, ...] for array, shape in pairs]
        outputs = examination.outputs.holding(arrays, trees.length(targets))
        weights = predicted.get("own weights", predicted.get("weights"))
        found = Losses(predicted["losses"], weights, "own weights" in predicted)
        # The few examples that were tried before training may have had no masks.
        self._checks.require_masks_heeded(outputs, targets, found)
        if not real:
            return _Tally(0, 0, None)
        if batch.real < outputs.examples:
            if examination.batch_statistics:
                raise InputError(
                    f"{self.source.path}: {listed(examination.batch_statistics)} would normalise "
                    "the last batch of an eval together with its padding. Use running statistics "
                    "in evals, or an eval_batch_size that divides each split."
                )
            targets = trees.rows_of(targets, real)
            if self._metrics or self._in_batch_loss:
                outputs = outputs.rows(real)
            if self._in_batch_loss:
                found = self._checks.losses(outputs, targets)
        values, weights = found.values[: batch.real], _weights_of(found)[: batch.real]
        loss = (np.where(weights != 0, values, 0).astype(np.float64) * weights).sum()
        for_metrics = None
        if self._metrics:
            asked = weights if self._metrics.takes_weights else None
            for_metrics = trees.plain(outputs.tree), targets, asked
        return _Tally(float(loss), float(weights.sum(dtype=np.float64)), for_metrics)

    def summarize(self, tallies: Sequence[Any]) -> dict[str, float]:
        for tally in tallies:
            if isinstance(tally, InputError):
                raise tally
        sums, weights, parts, checksums = zip(*tallies, strict=True)
        if len(set(checksums)) > 1:
            raise InputError(
                f"{self.source.path}: the ranks read different examples from an eval's stream. "
                "Give each the whole stream, in one order, since the harness divides it."
            )
        if not any(weights):
            raise InputError(
                f"{self.source.path}: loss gives every example of an eval a weight of 0. Evaluate "
                "more examples, or mask fewer."
            )
        metrics = {"loss": math.fsum(sums) / math.fsum(weights)}
        if self._metrics:
            own = self._metrics.of_batches([part for part in parts if part])
            metrics |= {name: float(value) for name, value in own.items()}
        if (name := self.target_metric_name) not in metrics:
            raise InputError(
                f"{self.source.path}: metrics() gives no {name!r}, which is the definition's "
                f"target_metric_name. {suggest(name, metrics)}"
            )
        return metrics


def _weights_of(found: Losses) -> np.ndarray:
    return np.ones(found.values.shape, bool) if found.weights is None else found.weights


def _warnings(
    training: Modes, batch_statistics: list[str], unused_columns: list[str]
) -> Iterator[str]:
    """Warns of behaviour that is valid, but that the model's author may not have meant."""
    modes = {**training.dropouts, **training.batch_norms}
    if frozen := [name for name, is_on in modes.items() if not is_on]:
        yield (
            f"The model keeps {listed(frozen)} in eval mode while it trains. Unless that is "
            "meant, pass the mode on."
        )
    if unused_columns:
        yield (
            f"The model has no argument for the column {listed(unused_columns)}, and runs without. "
            "Unless that is meant, give both one name. To say that it is, list the input_keys."
        )
    if batch_statistics:
        yield (
            f"The model normalises with the batch's statistics in evals too, in "
            f"{listed(batch_statistics)}. Unless that is meant, use running statistics there."
        )
