"""Copies of a model's weights, and counts of compilations, for checks on the CPU."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np


def pytorch_weights(model: Any) -> dict[str, np.ndarray]:
    return {
        name: param.detach().double().numpy().copy() for name, param in model.named_parameters()
    }


def pytorch_compilations() -> int:
    dynamo = sys.modules.get("torch._dynamo.utils")
    return dynamo.counters["stats"]["unique_graphs"] if dynamo else 0


def jax_weights(params: Any) -> dict[str, np.ndarray]:
    import jax

    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): np.array(leaf, np.float64)
        for path, leaf in jax.tree.leaves_with_path(params)
    }


@functools.cache
def jax_counter() -> Callable[[], int]:
    import jax

    events: list[str] = []

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        if event == "/jax/core/compile/backend_compile_duration":
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    return events.__len__
