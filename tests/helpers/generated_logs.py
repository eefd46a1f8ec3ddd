"""Writes generated logs, in the reference's format and in ours, for the tests of scoring."""

import functools
import json
import math

from algoperf import score
from algoperf.definitions import load_definition
from algoperf.definitions.fields import leaves
from algoperf.rules import RULES
from algoperf.scoring import manifest
from algoperf.scoring.tuned import records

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


@functools.cache
def _meta_data():
    facts = dict(leaves(load_definition("mnist", "mini").to_dict(), "workload."))
    return facts | {
        "format_version": 1,
        "workload": "mnist",
        "scale": "mini",
        "rules": "v1.0",
        "tuning_ruleset": "external",
        "overrides": {},
        "data_fingerprint": "d",
        "precision": "fp32",
        "micro_batches": 1,
        "torch_compile": False,
        "count_passes": True,
        "cpu_model_name": "CPU",
        "cpu_count": 2,
        "algoperf_version": "0.1.0",
        "workload.validation_target_value": 0.877,
        "workload.step_hint": 100,
    }


def write_own_trial(folder, steps, slowness=1.0, began=0, **meta_data):
    """Mini MNIST as we log it. It reaches the target after `steps`, or misses for `inf`."""
    folder.mkdir(parents=True)
    missed = math.isinf(steps)
    end = 100 if missed else steps
    rows = [(1, 0.1), (end // 2, 0.5), (end - 1, 0.6), (end, 0.6 if missed else 0.877)]
    lines = ["global_step,score,examples,model_examples,validation/accuracy"]
    lines += [f"{n},{n * slowness},{32 * n},{32 * n},{value}" for n, value in rows]
    (folder / "eval_measurements.csv").write_text("\n".join(lines) + "\n")
    (folder / "meta_data_0.json").write_text(json.dumps(_meta_data() | meta_data))
    result = {"format_version": 1, "outcome": "budget_spent" if missed else "target_reached"}
    result |= {"time_to_target": None if missed else steps * slowness}
    result |= {"started_at": began, "ended_at": began + 1}
    (folder / "result.json").write_text(json.dumps(result))
    return folder


def write_own_logs(root, kind="plain", **steps):
    """Four studies of each entry, which take turns. `kind` may be `compared` or `adaptive`."""
    for study in range(4):
        for turn, (name, typical) in enumerate(steps.items()):
            meta_data = {"rng_seed": study, "submission": name, "submission_sha256": name}
            began = study * len(steps) + turn
            write_own_trial(own_trial(root, name, study), typical + study, began=began, **meta_data)
    if kind != "plain":
        ruleset = "adaptive" if kind == "adaptive" else "external"
        asked = {"algorithms": list(steps), "cost": "seconds", "margin": 0.1, "command": "algoperf"}
        asked |= {"trials": 1, "studies": 4, "left_out": [], "calibrations": {}}
        manifest.write(root, manifest.Manifest(tuning_ruleset=ruleset, is_finished=True, **asked))
    for name in steps if kind == "adaptive" else ():
        tuning = records.TuningRecord(records.Status.FIXED, {"lr": 0.1}, 0.0, None, [])
        records.write(root / name, {"mnist": tuning})
    return root


def own_trial(root, name, study=0, number=1):
    return root / name / f"study_{study}" / "mnist_pytorch" / f"trial_{number}"


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def cut_off(trial, outcome=None, evals=2):
    """As if it had ended after so many evals. With no outcome, it was killed."""
    path = trial / "eval_measurements.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[: 1 + evals]))
    if not evals:
        path.unlink()
    if outcome:
        edit_json(trial / "result.json", outcome=outcome, time_to_target=None)
    else:
        (trial / "result.json").unlink(missing_ok=True)


def scored(root, **flags):
    """The content of scores.json, with the submissions by name."""
    content = score(root, **{"output_dir": root.parent / "out", "report": False} | flags)
    return content | {"submissions": {each["name"]: each for each in content["submissions"]}}


def field(content, name):
    return {submission: each[name] for submission, each in content["submissions"].items()}
