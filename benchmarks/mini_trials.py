"""The seconds of a whole mini trial, and the share of its clock that it waits for data.

    python benchmarks/mini_trials.py pytorch|jax [WORKLOAD...] [--data_dir=DIR]

Each is NAdamW with no flags, in a process of its own, with a target that it cannot reach. The
seconds run from building the model to the last eval. The spread is over the eval periods.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import ratios

from algoperf.definitions import load_definition, workload_names
from algoperf.runlog.curves import eval_rows

SLOW_FAMILIES = ("librispeech", "wmt")


def train(name: str, framework: str, data_dir: str) -> dict[str, np.ndarray]:
    target = 1e9 if load_definition(name).higher_is_better else -1e9
    with tempfile.TemporaryDirectory() as folder:
        flags = {"framework": framework, "workload": name, "scale": "mini", "rng_seed": 0}
        flags |= {"config": f"validation_target_value={target}", "eval_splits": "validation"}
        flags |= {"data_dir": data_dir, "experiment_dir": folder}
        command = [sys.executable, "-m", "algoperf", "run", "--nosave_checkpoints"]
        command += [f"--{flag}={value}" for flag, value in flags.items()]
        subprocess.run(command, check=True, capture_output=True)
        (path,) = Path(folder).rglob("eval_measurements.csv")
        rows = eval_rows(path.parent)
    return {column: np.array([float(row[column]) for row in rows]) for column in rows[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=("pytorch", "jax"))
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--data_dir", default="~/data")
    flags = parser.parse_args()
    bases = dict.fromkeys(load_definition(name).base_name for name in workload_names())
    for name in flags.workloads or bases:
        log = train(name, flags.framework, flags.data_dir)
        waits, clock = log["accumulated_data_selection_time"], log["score"]
        shares = ratios.spread(list(np.diff(waits) / np.diff(clock)), ".1%")
        print(
            f"{name} in {flags.framework}: waits for {waits[-1] / clock[-1]:.1%} of its clock "
            f"({shares}; goal 5%); {log['total_duration'][-1]:.1f} s a trial (goal "
            f"{60 if name.startswith(SLOW_FAMILIES) else 30} s), of which the clock is "
            f"{clock[-1]:.1f} s and evals {log['accumulated_eval_time'][-1]:.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
