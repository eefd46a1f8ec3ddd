"""What every workload has, whatever its framework. Of this, only `spec.Workload` is public."""

import abc
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from algoperf import spec
from algoperf.data import stream
from algoperf.data.store import Prepared
from algoperf.definitions import Definition
from algoperf.engines.base import Engine
from algoperf.workloads.model_settings import ModelSettings
from algoperf.workloads.parameter_types import type_by_layer


class EvalBatch(NamedTuple):
    batch: stream.Batch
    real: int
    """How many examples count. In a batch of rows they come first."""
    context: Any = None
    """What `tally` needs from the data besides, such as a tokenizer. It stays on the host."""


class Role(NamedTuple):
    is_output: bool
    is_embedding: bool
    is_vector: bool = False
    """Whether it is one although it has several axes, as a scale of shape (1, C, 1, 1) is."""


class WorkloadData(abc.ABC):
    """Batches in NumPy, the same for both frameworks.

    The defaults suit one example a row. Packed or graph data replaces `train_batches` and
    `eval_batches` with plans of its own.
    """

    is_pure = True
    """Whether a batch depends on its seed and position alone."""
    eval_context: Any = None
    """Each `EvalBatch` carries this to `tally`."""

    def __init__(self, definition: Definition, prepared: Prepared) -> None:
        self.definition = definition
        self.examples = {
            split: min(available, definition[f"num_{split}_examples"] or available)
            for split, available in prepared.examples.items()
            if available
        }

    @property
    def epoch_size(self) -> int:
        return self.examples["train"]

    @abc.abstractmethod
    def load(self, split: str, rows: np.ndarray, seed: tuple[int, int] | None) -> stream.Batch:
        """Loads examples into new arrays. `seed` is for augmentation, and is None in an eval.

        It is the same on all ranks: join it with an example's index to draw for that example.
        """

    def train_order(self, batch_size: int, seed: int) -> stream.TrainOrder:
        config = self.definition.data
        buffer = config.get("shuffle_buffer_batches", 0) * batch_size
        drop_tail = config.get("drop_tail", False)
        return stream.TrainOrder(self.examples["train"], batch_size, seed, buffer, drop_tail)

    def train_batches(
        self, batch_size: int, seed: int, shard: stream.Shard
    ) -> Callable[[int], stream.Batch]:
        """A function from a position in the stream to this shard of the batch there."""
        order = self.train_order(batch_size, seed)
        return lambda position: self.load("train", shard.of(order[position]), (seed, position))

    def eval_indices(self, split: str, seed: int) -> np.ndarray:
        """The examples that an eval scores: a sample of the training split, or all of another."""
        indices = np.arange(self.examples[split])
        if split != "train":
            return indices
        count = min(len(indices), self.definition.num_eval_train_examples)
        return np.sort(np.random.default_rng(seed).choice(indices, count, replace=False))

    def eval_batches(
        self, split: str, batch_size: int, seed: int, shard: stream.Shard
    ) -> Iterable[Callable[[], EvalBatch]]:
        """Jobs that between them, over all shards, load each of those examples once."""

        def job(rows: stream.EvalRows) -> EvalBatch:
            return EvalBatch(self.load(split, rows.indices, None), rows.real, self.eval_context)

        batches = stream.eval_rows(self.eval_indices(split, seed), batch_size, shard)
        return (functools.partial(job, rows) for rows in batches)


class DefinedWorkload(spec.Workload):
    """A workload whose facts come from a definition.

    An eval is `predict` on the device, `tally` on each batch's outputs, and `summarize` once on
    the tallies of all batches and ranks, so a metric may need the whole split.
    """

    framework: str
    arrays: ModuleType
    """`torch` or `jax.numpy`."""
    masked_sum: Callable[..., dict[str, spec.Tensor]]
    """Makes what `loss_fn` returns from the losses and their mask."""
    precision = "fp32"

    architecture_class: type[ModelSettings] | None = None
    """It checks the definition's `model` section. Without one, the section is used as it is."""
    model_class: Callable[[Any], Any]
    """The framework's module, which is built from the architecture."""
    output_layer: str
    """The name of the model's last layer."""
    weight_types: ClassVar[Mapping[str, spec.ParameterType]] = {}
    """The type of a layer's weights, by a pattern of its name. See `type_by_layer`."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        checked = self.architecture_class
        self.architecture: Any = checked.of(definition) if checked else definition.get("model")

    def build_model(self) -> Any:
        """In PyTorch, the model is on the CPU, and is initialised from the global generator."""
        return self.model_class(self.architecture)

    def model_inputs(self, batch: Mapping[str, Any], model_state: spec.ModelAuxiliaryState) -> Any:
        """What the default `model_fn` passes to the model, before the dropout rate."""
        return batch["inputs"]

    def train_in(self, engine: Engine) -> None:
        """Makes `model_fn` train in the engine's precision. Evals stay in 32 bits."""
        self.precision, plain = engine.precision, self.model_fn

        @functools.wraps(plain)
        def model_fn(*args: Any, **kwargs: Any) -> Any:
            if (args[3] if len(args) > 3 else kwargs["mode"]) == spec.ForwardPassMode.TRAIN:
                return engine.in_half_precision(plain, *args, **kwargs)
            return plain(*args, **kwargs)

        if self.precision in ("bf16", "fp16"):
            self.model_fn = model_fn  # type: ignore[method-assign]

    def _fact(self, name: str) -> Any:
        if name == "loss_type":
            return spec.LossType[self.definition.loss_type]
        if name not in self.definition:
            raise NotImplementedError(f"{self.definition.name} has no {name}")
        return self.definition[name]

    def has_reached_validation_target(self, eval_result: Mapping[str, float]) -> bool:
        return self._beats(eval_result, "validation", self.validation_target_value)

    def has_reached_test_target(self, eval_result: Mapping[str, float]) -> bool:
        target = self.test_target_value
        return target is None or self._beats(eval_result, "test", target)

    def _beats(self, eval_result: Mapping[str, float], split: str, target: float) -> bool:
        value = eval_result[f"{split}/{self.target_metric_name}"]
        return bool(value > target if self.definition.higher_is_better else value < target)

    def output_activation_fn(self, logits: spec.Tensor, framework: str) -> spec.Tensor:
        if framework != self.framework:
            raise ValueError(f"This workload is in {self.framework}, not {framework}")
        if self.loss_type in (spec.LossType.MEAN_SQUARED_ERROR, spec.LossType.MEAN_ABSOLUTE_ERROR):
            return logits
        return self.probabilities(logits, self.loss_type is spec.LossType.SIGMOID_CROSS_ENTROPY)

    def parameter_type(self, path: Sequence[str]) -> spec.ParameterType:
        return type_by_layer(path, self.weight_types)

    def parameter_role(self, name: str, kind: spec.ParameterType) -> Role:
        """The name is dotted in PyTorch, and joined by slashes in JAX."""
        # The benchmark types Criteo's tables as WEIGHT in PyTorch.
        is_embedding = kind is spec.ParameterType.EMBEDDING or "embedding" in name.lower()
        return Role(self.is_output_params(name.partition("/")[0]), is_embedding)

    def init_scale(self, param_key: spec.ParameterKey, leaf_name: str, axes: int) -> float:
        """The factor on a parameter's initial value at mini scale; see docs/reference/mini.md."""
        scales = self.definition.get("init_scale", {})
        if leaf_name == "bias":
            return scales.get("bias", 1)
        if axes < 2 or not scales:
            return 1
        return scales.get("output" if self.is_output_params(param_key) else "hidden", 1)

    def align_ranks(self, params: spec.ParameterContainer) -> None:
        """Makes the ranks' models equal before an eval. Every rank must call it."""

    def eval_outputs(
        self,
        params: spec.ParameterContainer,
        model_state: spec.ModelAuxiliaryState,
        batch: Mapping[str, spec.Tensor],
        rng: spec.RandomState,
    ) -> dict[str, spec.Tensor]:
        """The arrays that `tally` needs, with the batch on axis 0. JAX traces this."""
        logits, _ = self.model_fn(params, batch, model_state, spec.ForwardPassMode.EVAL, rng, False)
        losses = self.loss_fn(batch["targets"], logits, batch.get("weights"))
        return self.predictions(logits, batch) | {"loss": losses["per_example"]}

    def predictions(self, logits: Any, batch: Mapping[str, Any]) -> dict[str, spec.Tensor]:
        """What `tally` needs of the logits. Only this is copied to the host."""
        return {"logits": logits}

    @abc.abstractmethod
    def probabilities(self, logits: spec.Tensor, independent: bool) -> spec.Tensor:
        """The sigmoid if the classes are independent, else the softmax."""

    @abc.abstractmethod
    def binary_losses(self, labels: spec.Tensor, logits: spec.Tensor) -> spec.Tensor:
        """The sigmoid cross-entropy of each logit."""

    @abc.abstractmethod
    def token_losses(self, labels: spec.Tensor, logits: spec.Tensor, smoothing: float) -> Any:
        """The softmax cross-entropy at each position."""

    def lay_out(self, batch: stream.Batch) -> stream.Batch:
        """Gives a batch this framework's axis order, dtypes and keys. It stays in NumPy."""
        return batch

    @abc.abstractmethod
    def predict(
        self, params: spec.ParameterContainer, model_state: spec.ModelAuxiliaryState, batch: Any
    ) -> Any:
        """Runs `eval_outputs` as the framework runs an eval."""

    def tally(self, outputs: Any, batch: EvalBatch) -> Any:
        """Whatever the metrics need from one batch, padding left out. It must be picklable."""
        losses = outputs["loss"][: batch.real]
        return float(losses.sum(dtype=np.float64)), losses.size

    def summarize(self, tallies: Sequence[Any]) -> dict[str, float]:
        """The split's metrics. By default, the mean loss is the only one."""
        loss, count = (math.fsum(column) for column in zip(*tallies, strict=True))
        return {"loss": loss / count}
