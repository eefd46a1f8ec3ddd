"""A submission that trains nothing, so that all of its time is the harness's."""

import os
from typing import Any

DRAWS_BATCHES = bool(os.environ.get("IDLE_DRAWS_BATCHES"))
LOG_PERIOD = int(os.environ.get("IDLE_LOG_PERIOD", 0))


def get_batch_size(workload_name: str) -> int:
    return 16


def init_optimizer_state(*_: Any) -> None:
    return None


def data_selection(workload: Any, input_queue: Any, *_: Any) -> Any:
    return next(input_queue) if DRAWS_BATCHES else None


def update_params(
    workload: Any, current_param_container: Any, model_state: Any, global_step: int, **_: Any
) -> tuple[Any, Any, Any]:
    if LOG_PERIOD and global_step % LOG_PERIOD == 0:
        workload.metrics_logger.append_scalar_metrics({"loss": 0.5, "norm": 1.5}, global_step)
    return None, current_param_container, model_state
