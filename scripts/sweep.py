"""Tries every optimizer of the well-known libraries by name alone, on two workloads.

It goes on where it was stopped. The exit status is 1 if an optimizer neither lowers the loss, nor
is refused, nor fails in a bare loop too; or if fewer than 95% lower the loss.
"""

import argparse
import collections
import contextlib
import functools
import importlib
import inspect
import io
import json
import logging
import math
import multiprocessing
import os
import pkgutil
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import algoperf
from algoperf import workloads
from algoperf.data.store import Locations
from algoperf.data.stream import Shard
from algoperf.definitions import load_definition
from algoperf.loader.sources import resolve
from algoperf.runlog.curves import eval_rows
from algoperf.spec import ForwardPassMode

LIBRARIES = (
    "torch.optim",
    "pytorch_optimizer",
    "heavyball",
    "schedulefree",
    "optax",
    "optax.contrib",
)
WORKLOADS = ("mnist", "finewebedu_lm")
STEPS = 40
LOWER = 0.99
"""Of the untrained model's loss."""
RATE_FACTORS = (1, 10, 0.1, 100, 0.01, 1000, 0.001, 10_000)
TRAINS, REFUSED, FAILS_BARE, UNEXPLAINED = "trains", "refused", "fails bare too", "unexplained"
NEEDS_GPU = "needs a GPU"
# optax also exports the parts that optimizers are chained from.
_PARTS = re.compile(r"scale_by_\w+|normalize|reduce_on_plateau|differentially_private_aggregate")
_DATA_DIR = Path(".cache/data").absolute()


def optimizers(library: str) -> Iterator[str]:
    """Each once, under its own name if it has several."""
    import torch

    module = importlib.import_module(library)
    exported = {x: y for x, y in vars(module).items() if x[0] != "_" and callable(y)}
    for name, value in sorted(exported.items()):
        if getattr(value, "__name__", name) != name and exported.get(value.__name__) is value:
            continue
        if library.startswith("optax"):
            returned = str(getattr(value, "__annotations__", {}).get("return"))
            is_whole = library != "optax" or re.search("alias|lookahead", value.__module__)
            is_one = "GradientTransformation" in returned and is_whole and not _PARTS.match(name)
        else:
            is_one = inspect.isclass(value) and value is not torch.optim.Optimizer
            is_one = is_one and hasattr(value, "zero_grad") and hasattr(value, "step")
            is_one = is_one and not name.endswith("Base")
        if is_one:
            yield f"{library}.{name}"


def framework_of(name: str) -> str:
    return "jax" if name.startswith("optax") else "pytorch"


def final_loss(name: str, workload: str, point: dict[str, Any]) -> tuple[float, str]:
    """And how it was set up, or else its error."""
    config = {"step_hint": STEPS, "eval_period_steps": STEPS}
    is_accuracy = load_definition(workload).higher_is_better
    config |= {"validation_target_value": 2 if is_accuracy else 0}
    with tempfile.TemporaryDirectory() as folder:
        (result,) = algoperf.run(
            framework=framework_of(name),
            workload=workload,
            scale="smoke",
            optimizer=name,
            hparams=point or None,
            rng_seed=0,
            engine="cpu",
            data_dir=_DATA_DIR,
            experiment_dir=folder,
            eval_splits="train,validation",
            config=[f"{field}={value}" for field, value in config.items()],
        )
        if result.error or result.global_step < STEPS:
            return math.inf, (result.error or result.outcome).strip().splitlines()[-1]
        *_, last = eval_rows(result.folder)
    return float(last["train/loss"]), result.provenance.get("optimizer_setup", "")


@functools.cache
def untrained_loss(framework: str, workload: str) -> float:
    return final_loss(
        "optax.sgd" if framework == "jax" else "torch.optim.SGD", workload, {"lr": 0}
    )[0]


def points(name: str) -> list[dict[str, float]]:
    wrapped = resolve(name, framework_of(name)).load().wrapped
    assert wrapped
    factory = wrapped.factory_at({})
    if not (rate := factory.rate_argument):
        return [{}]
    return [{}] + [{rate: factor * (factory.default_rate or 1e-3)} for factor in RATE_FACTORS[1:]]


def bare_share(name: str, workload_name: str, point: dict[str, float]) -> float:
    """What the usual loop, with no harness, leaves of the loss on its first batch."""
    framework, make = framework_of(name), pkgutil.resolve_name(name)
    definition = load_definition(workload_name, "smoke", framework=framework)
    workload = workloads.build_workload(definition, framework)
    data = workloads.open_data(definition, workloads.find_data(definition, Locations(_DATA_DIR)))
    batches = data.train_batches(definition.batch_size, 0, Shard())
    rng = np.zeros(2, np.uint32)
    params, _ = workload.init_model_fn(rng)

    def loss(params: Any, step: int) -> Any:
        batch = {x: convert(y) for x, y in workload.lay_out(batches(step)).items()}
        logits, _ = workload.model_fn(params, batch, None, ForwardPassMode.TRAIN, rng, True)
        found = workload.loss_fn(batch["targets"], logits, batch.get("weights"))
        return found["summed"] / found["n_valid_examples"]

    convert: Any
    if framework == "jax":
        import jax
        import optax

        convert, optimizer = jax.numpy.asarray, make(**point)
        first, state = float(loss(params, 0)), optimizer.init(params)
        for step in range(STEPS):
            updates, state = optimizer.update(jax.grad(loss)(params, step), state, params)
            params = optax.apply_updates(params, updates)
    else:
        import torch

        convert, optimizer = torch.as_tensor, make(params.parameters(), **point)
        first = loss(params, 0).item()
        for step in range(STEPS):
            optimizer.zero_grad()
            loss(params, step).backward()
            optimizer.step()
    return loss(params, 0).item() / first


def outcome(name: str, workload: str) -> tuple[str, str]:
    goal, details = LOWER * untrained_loss(framework_of(name), workload), []
    try:
        for point in points(name):
            loss, detail = final_loss(name, workload, point)
            if loss < goal:
                return TRAINS, ", ".join(
                    filter(None, [*map("{0[0]}={0[1]:g}".format, point.items()), detail])
                )
            details.append(detail)
    except algoperf.InputError as refusal:
        if not details:
            return NEEDS_GPU if "CUDA" in str(refusal) else REFUSED, str(refusal).splitlines()[0]
    for point in points(name):
        with contextlib.suppress(Exception):
            if bare_share(name, workload, point) < LOWER:
                return UNEXPLAINED, f"a bare loop trains at {point}; ours: {details[0]}"
    return FAILS_BARE, details[0]


def quiet_outcomes(name: str) -> dict[str, Any]:
    logging.disable(logging.ERROR)
    silence = io.StringIO()
    with (
        contextlib.redirect_stdout(silence),
        contextlib.redirect_stderr(silence),
        warnings.catch_warnings(action="ignore"),
    ):
        return {"name": name} | {workload: outcome(name, workload) for workload in WORKLOADS}


def report(records: list[dict[str, Any]]) -> bool:
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for record in records:
        faults = [(each, *record[each]) for each in WORKLOADS if record[each][0] != TRAINS]
        for workload, kind, detail in faults:
            print(f"{record['name']} on {workload}: {kind}: {detail}")
        kinds = [kind for _, kind, _ in faults]
        worst = next(
            (x for x in (UNEXPLAINED, FAILS_BARE, REFUSED, NEEDS_GPU) if x in kinds), TRAINS
        )
        for library in (record["name"].rpartition(".")[0], "all"):
            counts[library][worst] += 1
    for library in sorted(counts, key=(*LIBRARIES, "all").index):
        print(f"{library}: {counts[library].total()} optimizers; {dict(counts[library])}")
    share = counts["all"][TRAINS] / (len(records) - counts["all"][NEEDS_GPU])
    print(f"Of those that can run on a CPU, {share:.1%} train.")
    return not counts["all"][UNEXPLAINED] and share >= 0.95


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="Only the names that match.")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--record", type=Path, default=Path(".cache/sweep.jsonl"))
    flags = parser.parse_args()
    # heavyball compiles each of its functions, which takes minutes an optimizer on a CPU.
    os.environ.update(TORCHDYNAMO_DISABLE="1", OMP_NUM_THREADS="1")
    names = [x for each in LIBRARIES for x in optimizers(each) if re.search(flags.pattern, x)]
    flags.record.parent.mkdir(parents=True, exist_ok=True)
    with flags.record.open("a+") as file:
        file.seek(0)
        records = {each["name"]: each for each in map(json.loads, file)}
        with ProcessPoolExecutor(flags.jobs, multiprocessing.get_context("spawn")) as pool:
            for record in pool.map(quiet_outcomes, [x for x in names if x not in records]):
                print(json.dumps(record), file=file, flush=True)
                records[record["name"]] = record
    return int(not report([records[name] for name in names]))


if __name__ == "__main__":
    sys.exit(main())
