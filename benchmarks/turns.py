"""A trial on mini MNIST whose pauses give other loops their turn, so that drift favours none."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from algoperf.harness.runner import run_trials
from algoperf.harness.settings import RunSettings
from algoperf.harness.trial.progress import Status, Watcher

BATCH = 16
WIDTH = 128

Loop = Callable[[int], float]
"""Takes so many steps, and returns its seconds."""


class _Turns(Watcher):
    def __init__(self, loops: Mapping[str, Loop]) -> None:
        self.times: dict[str, list[tuple[float, float]]] = {name: [] for name in loops}
        self._loops = loops
        self._step, self._seconds = 0, 0.0

    def paused(self, status: Status) -> None:
        steps, ours = status.step - self._step, status.seconds - self._seconds
        for name, loop in self._loops.items():
            self.times[name].append((1e6 * ours / steps, 1e6 * loop(steps) / steps))
        self._step, self._seconds = status.step, status.seconds


def take_turns(
    loops: Mapping[str, Loop], turns: int, steps_a_turn: int, data_dir: Path, **flags: Any
) -> dict[str, list[tuple[float, float]]]:
    """For each loop, the harness's µs a step by its own clock, and the loop's, after step 1."""
    steps, watcher = turns * steps_a_turn, _Turns(loops)
    config = {
        "model.width": WIDTH,
        "batch_size": BATCH,
        "step_hint": steps,
        "eval_period_steps": steps_a_turn,
    }
    with tempfile.TemporaryDirectory() as folder:
        settings = RunSettings(
            workload="mnist",
            scale="mini",
            tuning_ruleset="self",
            config=[f"{field}={value}" for field, value in config.items()],
            max_global_steps=steps,
            # Either would leave the next turn of one loop, and not the others', with cold caches.
            skip_evals=True,
            save_checkpoints=False,
            data_dir=str(data_dir),
            experiment_dir=folder,
            **flags,
        )
        (result,) = run_trials(settings, watcher)
    assert result.global_step == steps, result.error
    return {name: times[1:] for name, times in watcher.times.items()}
