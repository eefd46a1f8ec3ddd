"""Shared by the tests of translation and language modelling. As a script, it evaluates weights.

python tests/helpers/language_support.py FRAMEWORK WORKLOAD SCALE DATA_DIR WEIGHTS.npz METRICS.json
"""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from support import DATA_DIR, shared

from algoperf import InputError, engines, workloads
from algoperf.conformance.probes import PROBES
from algoperf.data import downloads, store, stream
from algoperf.datasets.finewebedu import raw_files
from algoperf.definitions import load_definition
from algoperf.harness.trial.evaluation import Evaluator
from algoperf.harness.trial.setup import Evals
from algoperf.workloads import conversion


def measured(name):
    """The figures of the benchmark's own code."""
    return json.loads(shared(f"reference/{name}.json").read_text())


def open_data(name, scale, data_dir=DATA_DIR, **overrides):
    definition = load_definition(name, scale, overrides=overrides)
    return workloads.open_data(
        definition, workloads.find_data(definition, store.Locations(data_dir))
    )


def eval_batches(data, split, size=4):
    return [job() for job in data.eval_batches(split, size, 0, stream.Shard())]


def in_framework(framework, definition, weights):
    """A probe, and PyTorch's `weights` under the names that it takes."""
    converted = conversion.jax_arrays(definition, weights) if framework == "jax" else weights
    return PROBES[framework](definition), converted


def evaluate(framework, data, weights, batch_size):
    engine = engines.start_engine(framework)
    probe, weights = in_framework(framework, data.definition, weights)
    evaluator = Evaluator(engine, probe.workload, data, Evals(("validation",), batch_size), 0)
    return evaluator.evaluate(*probe.native(weights))


def gpt2_tokenizer():
    try:
        return downloads.download(raw_files.tokenizer_file(), DATA_DIR / "gpt2")
    except InputError as error:
        pytest.skip(str(error))


def write_parquet(path, texts, column="text"):
    import pyarrow.parquet

    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table({column: texts}), path, write_page_checksum=True)


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


if __name__ == "__main__":
    framework, name, scale, *paths = sys.argv[1:]
    data_dir, weights, result = map(Path, paths)
    metrics = evaluate(framework, open_data(name, scale, data_dir), dict(np.load(weights)), 50)
    if engines.start_engine(framework).is_main:
        result.write_text(json.dumps(metrics))
