"""Writes generated logs in the reference's layout, for the tests of scoring."""

import json
import math

from algoperf import score
from algoperf.definitions import load_definition
from algoperf.rules import RULES

NINE = RULES["v1.0"].workloads


def write_rows(folder, rows, metric="accuracy", hyperparameters=None):
    """A row is seconds, step and validation value."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = [f"global_step,score,validation/{metric},validation/num_examples"]
    lines += [f"{step},{seconds},{value},100" for seconds, step, value in rows]
    (folder / "eval_measurements.csv").write_text("\n".join(lines) + "\n")
    if hyperparameters:
        (folder / "hparams.json").write_text(json.dumps(hyperparameters))
    return folder


def write_trial(folder, workload, seconds, hyperparameters=None):
    """Evals at ten steps a second. The last one is at the target, or 3% short of it for `inf`."""
    definition = load_definition(workload)
    target, sign = definition.validation_target_value, 1 if definition.higher_is_better else -1
    missed = math.isinf(seconds)
    end = definition.max_allowed_runtime_sec if missed else seconds
    shortfalls = {0.001: 0.5, 0.25: 0.25, 0.5: 0.125, 0.99: 0.04, 1: 0.03 * missed}
    rows = [
        (end * share, round(end * share * 10) if share > 0.001 else 1, target * (1 - sign * short))
        for share, short in shortfalls.items()
    ]
    return write_rows(folder, rows, definition.target_metric_name, hyperparameters)


def write_logs(root, times, framework="jax"):
    """`times[submission][workload]` lists the studies: each a time, or its trials' times."""
    for submission, workloads in times.items():
        for workload, studies in workloads.items():
            for study, trials in enumerate(studies):
                run = root / submission / f"study_{study}" / f"{workload}_{framework}"
                for number, seconds in enumerate(trials if type(trials) is list else [trials], 1):
                    point = {"learning_rate": 10.0**-number, "schedule": f"kind {number % 2}"}
                    write_trial(run / f"trial_{number}", workload, seconds, point)
    return root


def scored(root, **flags):
    """The content of scores.json, with the submissions by name."""
    content = score(root, **{"output_dir": root.parent / "out", "report": False} | flags)
    return content | {"submissions": {each["name"]: each for each in content["submissions"]}}


def field(content, name):
    return {submission: each[name] for submission, each in content["submissions"].items()}
