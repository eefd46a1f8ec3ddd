"""Compares short loss curves with the saved ones, to show that a change has left training alone.

    python scripts/loss_curves.py [--renew] [PART ...]

There is a curve for every workload and for every bundled algorithm, in both frameworks, on the
smoke scale's generated data. With PARTs, only the curves whose names hold them all are run.
"""

import argparse
import csv
import json
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import algoperf

ROOT = Path(__file__).parents[1]
SAVED = ROOT / "tests" / "assets" / "loss_curves.json"
# One machine repeats a curve exactly. Another processor rounds differently.
RELATIVE_TOLERANCE = 1e-4
# It has embeddings, hidden matrices and norms, which optimizers treat in different ways.
WORKLOAD_FOR_ALGORITHMS = "finewebedu_lm"


def curve_names() -> list[str]:
    pairs = [(path.stem, "nadamw") for path in ROOT.glob("workloads/*.yaml")]
    pairs += [(WORKLOAD_FOR_ALGORITHMS, path.name) for path in ROOT.glob("submissions/*/")]
    return sorted({"/".join((name, *pair)) for name in ("jax", "pytorch") for pair in pairs})


def train(name: str) -> list[float]:
    """The validation loss after the first step, and after every second one."""
    framework, workload, algorithm = name.split("/")
    with tempfile.TemporaryDirectory() as folder:
        (result,) = algoperf.run(
            framework=framework,
            workload=workload,
            submission_path=algorithm,
            scale="smoke",
            config=["step_hint=12", "eval_period_steps=2"],
            eval_splits="validation",
            rng_seed=0,
            save_checkpoints=False,
            data_dir=f"{folder}/data",
            experiment_dir=f"{folder}/logs",
        )
        if result.error:
            raise RuntimeError(f"{name} failed:\n{result.error}")
        with open(result.folder / "eval_measurements.csv", newline="") as file:
            rows = list(csv.DictReader(file))
    return [float(row.get("validation/loss") or row["validation/ctc_loss"]) for row in rows]


def difference(curve: list[float], saved: list[float]) -> float:
    """The largest relative one. It is infinite if the curves have different lengths."""
    if len(curve) != len(saved):
        return np.inf
    return np.max(np.abs(np.divide(curve, saved) - 1))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--renew", action="store_true", help="Saves the curves as they are now.")
    parser.add_argument("--jobs", type=int, default=2)
    flags = parser.parse_args()
    names = [name for name in curve_names() if all(part in name for part in flags.parts)]
    if not names:
        parser.error("no curve's name holds all these parts")
    saved = json.loads(SAVED.read_text()) if SAVED.exists() else {}
    os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
    differences = []
    with ProcessPoolExecutor(flags.jobs, multiprocessing.get_context("spawn")) as pool:
        for name, curve in zip(names, pool.map(train, names), strict=True):
            differences.append(found := difference(curve, saved.get(name, [])))
            verdict = f"differs by {found:.1e}" if found else "identical"
            print(f"{name}: {verdict if name in saved else 'new'}")
            saved[name] = curve
    if flags.renew:
        lines = (f"{json.dumps(name)}: {json.dumps(saved[name])}" for name in sorted(saved))
        SAVED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        return 0
    changed = sum(not found <= RELATIVE_TOLERANCE for found in differences)
    print(f"Of {len(names)} curves, {differences.count(0)} are identical and {changed} changed.")
    return int(changed > 0)


if __name__ == "__main__":
    sys.exit(main())
