"""Criteo batches of the official size, beside `tf.data` parsing the same generated text.

python benchmarks/criteo_batches.py [--tensorflow_python=PATH]

TensorFlow runs in a process of its own, so it may be in another environment.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import ratios

from algoperf import workloads
from algoperf.data import store, stream
from algoperf.datasets.criteo1tb import parsing
from algoperf.datasets.criteo1tb.raw_files import generated_lines
from algoperf.definitions import load_definition
from algoperf.workloads.criteo1tb import DATASETS

BATCH_SIZE, DISTINCT_ROWS, BATCHES, ROUNDS = 262_144, 16_384, 8, 3
BASELINE = Path(__file__).with_name("criteo_tf_data.py")


def ours(data_dir: Path) -> tuple[list[float], np.ndarray]:
    """Each round's seconds for a batch, and the first one's inputs."""
    definition = load_definition("criteo1tb")
    data = workloads.open_data(definition, store.open_prepared(DATASETS["full"], data_dir))
    load = data.train_batches(BATCH_SIZE, 0, stream.Shard())

    def one_pass() -> float:
        began = time.perf_counter()
        for _ in stream.prefetched(load, range(BATCHES), definition.data.workers):
            pass
        return (time.perf_counter() - began) / BATCHES

    return [one_pass() for _ in range(ROUNDS)], load(0)["inputs"]


def tf_data(python: str, piece: Path) -> tuple[list[float], np.ndarray]:
    output = piece.with_name("baseline.npz")
    arguments = (piece, output, BATCH_SIZE, ROUNDS, *parsing.BUCKETS)
    finished = subprocess.run([python, BASELINE, *map(str, arguments)], capture_output=True)
    if b"No module named 'tensorflow'" in finished.stderr:
        sys.exit("Give --tensorflow_python a Python that has TensorFlow.")
    if finished.returncode:
        sys.exit(finished.stderr.decode())
    with np.load(output) as results:
        return list(results["seconds"] / BATCHES), results["inputs"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensorflow_python", default=sys.executable)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (text := Path(folder, "text")).mkdir()
        lines = generated_lines(DISTINCT_ROWS, 0)
        (text / "day_0_00").write_bytes(lines * (BATCHES * BATCH_SIZE // DISTINCT_ROWS))
        (text / "day_23_00").write_bytes(generated_lines(2, 1))
        began = time.perf_counter()
        store.prepare(DATASETS["full"], Path(folder), text)
        rate = BATCHES * BATCH_SIZE / (time.perf_counter() - began)
        results = {"prepared": ours(Path(folder)), "text": ours(text)}
        their_seconds, theirs = tf_data(flags.tensorflow_python, text / "day_0_00")

    print(f"Preparing one Criteo file: {rate:,.0f} rows a second")
    for kind, (seconds, inputs) in results.items():
        numbers, ids = np.s_[:, : parsing.NUMBERS], np.s_[:, parsing.NUMBERS :]
        np.testing.assert_allclose(inputs[numbers], theirs[numbers], 1e-6)
        np.testing.assert_array_equal(inputs[ids], theirs[ids])
        turns = zip(their_seconds, seconds, strict=True)
        goal = "at least 10x" if kind == "prepared" else ""
        ratios.show(f"A Criteo batch through tf.data, over ours ({kind})", turns, "s", goal)


if __name__ == "__main__":
    main()
