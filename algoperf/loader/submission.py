"""A loaded submission's functions, checked as far as they can be before training."""

import inspect
import operator
from collections.abc import Callable
from typing import Any

from algoperf.algorithms.wrapped import WrappedSubmission
from algoperf.definitions import Definition
from algoperf.errors import InputError
from algoperf.profiler import Profiler

_STATE = ("workload", "current_param_container", "current_params_types", "model_state")
_CONTEXT = ("hyperparameters", "loss_type", "optimizer_state", "eval_results", "global_step", "rng")
_BY_KEYWORD = {
    "update_params": (*_STATE, "batch", *_CONTEXT),
    "prepare_for_eval": (*_STATE, *_CONTEXT),
}
_BY_POSITION = {
    "get_batch_size": ("workload_name",),
    "get_eval_batch_size": ("workload_name",),
    "init_optimizer_state": ("workload", "model_params", "model_state", "hyperparameters", "rng"),
    "data_selection": (
        "workload",
        "input_queue",
        "optimizer_state",
        "current_param_container",
        "model_state",
        "hyperparameters",
        "global_step",
        "rng",
    ),
}


class Submission:
    """The functions of `namespace`. The wrapped optimizer supplies any that it lacks."""

    def __init__(self, namespace: Any, wrapped: WrappedSubmission | None, label: str) -> None:
        self.wrapped = wrapped
        self._namespace = namespace
        self._label = label
        self._get_batch_size = self._required("get_batch_size")
        self.init_optimizer_state = self._required("init_optimizer_state")
        self.data_selection = self._required("data_selection")
        self.update_params = self._required("update_params")
        self.prepare_for_eval = self._optional("prepare_for_eval")
        self.wants_train_state = "train_state" in inspect.signature(self.update_params).parameters

    def profile_with(self, profiler: Profiler) -> None:
        for name in ("init_optimizer_state", "data_selection", "update_params", "prepare_for_eval"):
            if function := getattr(self, name):
                setattr(self, name, profiler.profile(name)(function))

    def batch_size(self, definition: Definition) -> int:
        """The global batch size at the definition's scale."""
        asked = self.asked_batch_size(definition)
        if asked is None:
            raise InputError(
                f"{self._label}: get_batch_size has no answer for {definition.name}. Add one."
            )
        if definition.scale == "mini":
            return max(1, round(asked * definition.batch_size / definition.baseline_batch_size))
        return definition.batch_size if definition.scale == "smoke" else asked

    def asked_batch_size(self, definition: Definition) -> int | None:
        """The batch size at full scale. Wrapped optimizers and own workloads have a default."""
        asked = self._ask_size(self._get_batch_size, definition)
        is_own = "source" in definition
        if asked is not None or not (self.wrapped or is_own):
            return asked
        if is_own and definition.scale == "full":
            return definition.batch_size
        return definition.baseline_batch_size

    def eval_batch_size(self, definition: Definition) -> int:
        function = self._optional("get_eval_batch_size")
        asked = (function and self._ask_size(function, definition)) or definition.eval_batch_size
        return asked if definition.scale == "full" else min(asked, definition.eval_batch_size)

    def _ask_size(self, function: Callable[..., Any], definition: Definition) -> int | None:
        variant = definition.get("variant_of", definition.name)
        for name in dict.fromkeys((definition.name, variant, definition.base_name)):
            try:
                size = function(name)
            except ValueError:
                continue
            if isinstance(size, bool) or not hasattr(size, "__index__") or size < 1:
                raise InputError(
                    f"{self._label}: {function.__name__}({name!r}) must return a whole number "
                    f"above 0, not {size!r}."
                )
            return operator.index(size)
        return None

    def _required(self, name: str) -> Callable[..., Any]:
        if function := self._optional(name):
            return function
        arguments = ", ".join({**_BY_POSITION, **_BY_KEYWORD}[name])
        raise InputError(
            f"{self._label} lacks the function {name}({arguments}). To run an optimizer that it "
            f"defines, write {self._label}:NAME."
        )

    def _optional(self, name: str) -> Callable[..., Any] | None:
        function = getattr(self._namespace, name, None) or getattr(self.wrapped, name, None)
        if function is None:
            return None
        positions, keywords = _BY_POSITION.get(name, ()), _BY_KEYWORD.get(name, ())
        try:
            signature = inspect.signature(function)
            if name == "update_params" and "train_state" in signature.parameters:
                keywords = (*keywords, "train_state")
            signature.bind(*positions, **dict.fromkeys(keywords))
        except TypeError as error:
            raise InputError(
                f"{self._label}: {name} cannot be called ({error}). It must take "
                f"({', '.join(positions or keywords)})."
            ) from None
        return function
