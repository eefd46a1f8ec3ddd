"""How the bundled NAdamW, with no flags, meets a workload's mini target over many seeds.

python benchmarks/mini_target.py pytorch|jax [--workload=mnist] [--seeds=20] [--data_dir=DIR]
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import algoperf
from algoperf.harness.records import TrialResult
from algoperf.harness.submission import bundled_folder

SLOWDOWN = 30


def trial(flags: argparse.Namespace, seed: int, rate_divisor: int = 1) -> TrialResult:
    point = json.loads((bundled_folder() / "tuning_search_space.json").read_text())[0]
    point["learning_rate"] /= rate_divisor
    with tempfile.TemporaryDirectory() as folder:
        space = Path(folder, "space.json")
        space.write_text(json.dumps([point]))
        (result,) = algoperf.run(
            framework=flags.framework,
            workload=flags.workload,
            scale="mini",
            tuning_search_space=space,
            rng_seed=seed,
            eval_splits="validation",
            save_checkpoints=False,
            data_dir=flags.data_dir,
            experiment_dir=folder,
        )
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=("pytorch", "jax"))
    parser.add_argument("--workload", default="mnist")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--data_dir", default="~/data")
    flags = parser.parse_args()

    results = [trial(flags, seed) for seed in range(flags.seeds)]
    steps = [result.steps_to_target for result in results if result.steps_to_target]
    print(f"{flags.framework}: {len(steps)} of {flags.seeds} seeds reach the target")
    if steps:
        seconds = statistics.median(result.time_to_target for result in results)
        print(
            f"  at step {statistics.median(steps):g} (median; {min(steps)} to {max(steps)}; "
            f"deviation {statistics.pstdev(steps) / statistics.mean(steps):.0%}), "
            f"after {seconds:.2f} s"
        )
    slow = trial(flags, 0, SLOWDOWN)
    print(f"  with a rate {SLOWDOWN}x too small: {slow.outcome}, best value {slow.best_value:.4g}")


if __name__ == "__main__":
    main()
