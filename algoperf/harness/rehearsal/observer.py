"""Watches a submission's steps from outside: its weights, and what it compiles."""

from typing import Any

import numpy as np

from algoperf.engines import inspection
from algoperf.loader.submission import Submission

_SECONDS_A_STEP = 2**-7


class Observer:
    def __init__(self, framework: str) -> None:
        self.first: dict[str, np.ndarray] = {}
        self.last: dict[str, np.ndarray] = {}
        self.compiled: list[bool] = []
        """Whether each step compiled something."""
        is_jax = framework == "jax"
        self._weights = inspection.jax_weights if is_jax else inspection.pytorch_weights
        self._compilations = inspection.jax_counter() if is_jax else inspection.pytorch_compilations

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
