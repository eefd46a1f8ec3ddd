"""Watches a submission's steps from outside: its weights, and what it compiles."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from algoperf.harness.submission import Submission

_SECONDS_A_STEP = 2**-7


class Observer:
    def __init__(self, framework: str) -> None:
        self.first: dict[str, np.ndarray] = {}
        self.last: dict[str, np.ndarray] = {}
        self.compiled: list[bool] = []
        """For each step."""
        is_jax = framework == "jax"
        self._weights = _jax_weights if is_jax else _pytorch_weights
        self._compilations = _jax_counter() if is_jax else _pytorch_compilations

    def now(self) -> float:
        """A clock that counts steps, so that a schedule by time repeats exactly."""
        return len(self.compiled) * _SECONDS_A_STEP

    def attach(self, submission: Submission) -> None:
        init, update = submission.init_optimizer_state, submission.update_params

        def init_optimizer_state(workload: Any, params: Any, *others: Any) -> Any:
            self.first = self.last = self._weights(params)
            return init(workload, params, *others)

        def update_params(**arguments: Any) -> Any:
            before = self._compilations()
            returned = update(**arguments)
            self.compiled.append(self._compilations() > before)
            if isinstance(returned, tuple | list) and len(returned) == 3:
                self.last = self._weights(returned[1])
            return returned

        submission.init_optimizer_state = init_optimizer_state
        submission.update_params = update_params


def _pytorch_weights(model: Any) -> dict[str, np.ndarray]:
    return {
        name: param.detach().double().numpy().copy() for name, param in model.named_parameters()
    }


def _pytorch_compilations() -> int:
    dynamo = sys.modules.get("torch._dynamo.utils")
    return dynamo.counters["stats"]["unique_graphs"] if dynamo else 0


def _jax_weights(params: Any) -> dict[str, np.ndarray]:
    import jax

    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): np.array(leaf, np.float64)
        for path, leaf in jax.tree.leaves_with_path(params)
    }


@functools.cache
def _jax_counter() -> Callable[[], int]:
    import jax

    events: list[str] = []

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        if event == "/jax/core/compile/backend_compile_duration":
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    return events.__len__
