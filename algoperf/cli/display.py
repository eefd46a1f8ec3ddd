"""What a person sees of a run: a live line, and then a table of trials."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from algoperf.harness.trial.progress import Status, Watcher
from algoperf.runlog.records import TrialResult

_WIDTH_WITHOUT_TERMINAL = 200


def console() -> Console:
    width = None if sys.stdout.isatty() else _WIDTH_WITHOUT_TERMINAL
    return Console(width=width, markup=False, highlight=False, emoji=False)


def watcher() -> Watcher:
    terminal = Console(stderr=True)
    is_live = terminal.is_terminal and not terminal.is_dumb_terminal
    return _LiveLine(terminal) if is_live else _PlainLines()


class _PlainLines(Watcher):
    def paused(self, status: Status) -> None:
        print(_line(status), file=sys.stderr)


class _LiveLine(Watcher):
    def __init__(self, terminal: Console) -> None:
        self._terminal = terminal

    @contextlib.contextmanager
    def watching(self, status: Callable[[], Status]) -> Iterator[None]:
        # A separate thread draws the line, so that a slow terminal never holds up a step.
        with Live(
            get_renderable=lambda: Text(_line(status()), no_wrap=True, overflow="ellipsis"),
            console=self._terminal,
            refresh_per_second=2,
            redirect_stdout=sys.stdout.isatty(),
        ) as live:
            live.refresh()
            yield


def _line(status: Status) -> str:
    return (
        f"Trial {status.trial}  step {status.step:,}  {status.seconds:,.1f} s  "
        f"budget {status.budget_used:.0%}  {status.metric} {_number(status.value)} "
        f"(target {status.target:g})"
    )


def show_results(results: Sequence[TrialResult]) -> None:
    about = results[0].provenance
    metric, target = about["target_metric_name"], about["validation_target_value"]
    varied = _varied_hyperparameters(results)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("Trial", "Time to target", "At step", f"Best {metric}"):
        table.add_column(heading, justify="right")
    table.add_column("Ended", overflow="fold")
    if varied:
        table.add_column("Hyperparameters", overflow="fold")
    for result in results:
        reached = result.steps_to_target is not None
        cells = [
            str(result.trial),
            _seconds(result.time_to_target) if reached else "missed",
            f"{result.steps_to_target:,}" if reached else "-",
            _number(result.best_value),
            f"{result.outcome.replace('_', ' ')} at step {result.global_step:,}",
        ]
        if varied:
            point = result.hyperparameters or {}
            cells.append(" ".join(f"{name}={_number(point.get(name))}" for name in varied))
        table.add_row(*cells)
    official = "official" if about["official"] else "unofficial"
    print(
        f"\n{about['submission']} on {about['workload']} ({about['framework']}): {about['scale']} "
        f"scale, rules {about['rules']}, {about['data']} data, {official}"
    )
    console().print(table)
    print(_verdict(results, metric, target))
    if about["scale"] == "smoke":
        print("A smoke run only shows that training works. It is too short to reach a target.")
    print(f"Logs: {results[0].folder.parent}")


def _verdict(results: Sequence[TrialResult], metric: str, target: float) -> str:
    fastest = min(results, key=lambda result: result.time_to_target)
    if math.isfinite(fastest.time_to_target):
        return (
            f"Time to target: {_seconds(fastest.time_to_target)} (trial {fastest.trial}, step "
            f"{fastest.steps_to_target:,}, validation {metric} {target:g})"
        )
    gaps = [
        (abs(target - result.best_value), result.trial, result.best_value)
        for result in results
        if result.best_value is not None
    ]
    if not gaps:
        return "Target not reached: no eval gave a value."
    gap, trial, best = min(gaps)
    return (
        f"Target not reached: the best validation {metric} was {_number(best)} (trial {trial}), "
        f"{gap:.3g} from the target of {target:g}."
    )


def _varied_hyperparameters(results: Sequence[TrialResult]) -> list[str]:
    first, *others = (result.hyperparameters or {} for result in results)
    return [name for name in first if any(other.get(name) != first[name] for other in others)]


def _seconds(seconds: float) -> str:
    return f"{seconds:,.3f} s"


def _number(value: Any) -> str:
    if value is None:
        return "-"
    return f"{value:.5g}" if isinstance(value, float) else str(value)
