"""The contract between the harness, workloads and submissions."""

import abc
import enum
from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias


class LossType(enum.Enum):
    SOFTMAX_CROSS_ENTROPY = 0
    SIGMOID_CROSS_ENTROPY = 1
    MEAN_SQUARED_ERROR = 2
    CTC_LOSS = 3
    MEAN_ABSOLUTE_ERROR = 4


class ForwardPassMode(enum.Enum):
    TRAIN = 0
    EVAL = 1


class ParameterType(enum.Enum):
    WEIGHT = 0
    BIAS = 1
    CONV_WEIGHT = 2
    BATCH_NORM_SCALE = 3
    BATCH_NORM_BIAS = 4
    LAYER_NORM_SCALE = 5
    LAYER_NORM_BIAS = 6
    EMBEDDING = 7
    ATTENTION_Q = 8
    ATTENTION_K = 9
    ATTENTION_V = 10
    ATTENTION_OUT = 11
    ATTENTION_QKV = 12
    ATTENTION_KV = 13
    ATTENTION_BIAS = 14


class TrainingCompleteError(Exception):
    """Raised by a submission, on every rank at the same step, to end its trial."""


class ShapeTuple:
    """A parameter's shape. Unlike a plain tuple, it is a leaf to JAX's tree functions."""

    def __init__(self, shape_tuple: tuple[int, ...]) -> None:
        self.shape_tuple = shape_tuple

    def __repr__(self) -> str:
        return f"ShapeTuple({self.shape_tuple})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ShapeTuple) and self.shape_tuple == other.shape_tuple

    def __hash__(self) -> int:
        return hash(self.shape_tuple)


# The real types depend on the framework, and this module imports no framework.
Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
RandomState: TypeAlias = Any
OptimizerState: TypeAlias = Any
Hyperparameters: TypeAlias = Any
ParameterKey: TypeAlias = str
ParameterContainer: TypeAlias = Any
ParameterShapeTree: TypeAlias = dict[str, Any]
ParameterTypeTree: TypeAlias = dict[str, Any]
ModelAuxiliaryState: TypeAlias = Any
ModelInitState: TypeAlias = tuple[ParameterContainer, ModelAuxiliaryState]
UpdateReturn: TypeAlias = tuple[OptimizerState, ParameterContainer, ModelAuxiliaryState]
Timing: TypeAlias = float
Steps: TypeAlias = int


class _MetricsLogger(Protocol):
    def append_scalar_metrics(self, metrics: Mapping[str, Any], global_step: int) -> None: ...


class _Fact:
    """A read-only attribute, whose value comes from `workload._fact(name)`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, workload: "Workload | None", owner: type) -> Any:
        return self if workload is None else workload._fact(self._name)

    def __set__(self, workload: "Workload", value: Any) -> None:
        raise AttributeError(f"workload.{self._name} is read-only")


class Workload(abc.ABC):
    """A model, a loss and a target, as a submission sees them. Hashable, by identity."""

    step_hint = _Fact()
    max_allowed_runtime_sec = _Fact()
    eval_period_time_sec = _Fact()
    target_metric_name = _Fact()
    validation_target_value = _Fact()
    test_target_value = _Fact()
    loss_type = _Fact()
    eval_batch_size = _Fact()
    num_train_examples = _Fact()
    num_eval_train_examples = _Fact()
    num_validation_examples = _Fact()
    num_test_examples = _Fact()
    train_mean = _Fact()
    train_stddev = _Fact()

    metrics_logger: _MetricsLogger | None = None
    """The harness sets it during a trial, on the main rank only."""

    @abc.abstractmethod
    def _fact(self, name: str) -> Any: ...

    @abc.abstractmethod
    def init_model_fn(self, rng: RandomState) -> ModelInitState:
        """A fresh model, determined by `rng` alone."""

    @abc.abstractmethod
    def model_fn(
        self,
        params: ParameterContainer,
        augmented_and_preprocessed_input_batch: Mapping[str, Tensor],
        model_state: ModelAuxiliaryState,
        mode: ForwardPassMode,
        rng: RandomState,
        update_batch_norm: bool,
        dropout_rate: float = ...,
    ) -> tuple[Tensor, ModelAuxiliaryState]:
        """The logits and the new model state. `dropout_rate` defaults to the workload's own."""

    @abc.abstractmethod
    def loss_fn(
        self,
        label_batch: Tensor,
        logits_batch: Tensor,
        mask_batch: Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, Tensor]:
        """Returns `summed`, `n_valid_examples` and `per_example`, not reduced over processes."""

    @property
    @abc.abstractmethod
    def param_shapes(self) -> ParameterShapeTree:
        """The parameters' structure with `ShapeTuple` leaves; in PyTorch, flat and by name."""

    @property
    @abc.abstractmethod
    def model_params_types(self) -> ParameterTypeTree:
        """The parameters' structure with `ParameterType` leaves."""

    @abc.abstractmethod
    def is_output_params(self, param_key: ParameterKey) -> bool:
        """Whether a PyTorch parameter name, or a top-level JAX key, is in the output layer."""

    @abc.abstractmethod
    def output_activation_fn(self, logits: Tensor, framework: str) -> Tensor:
        """Turns logits into what the loss type predicts: probabilities, or values."""

    @abc.abstractmethod
    def has_reached_validation_target(self, eval_result: Mapping[str, float]) -> bool:
        """Whether the validation metric is strictly better than its target."""

    @abc.abstractmethod
    def has_reached_test_target(self, eval_result: Mapping[str, float]) -> bool:
        """Whether the test metric is strictly better than its target, or there is no target."""
