"""Compares AdamW with 20 disguised copies of itself, each on one mini workload and its own seeds.

A copy multiplies its learning rate by a hidden factor, which tuning should undo. So about one
verdict in 20 at most should call a copy different. A repeated command runs only the missing trials.
"""

import argparse
import collections
import itertools
from pathlib import Path

import numpy as np

import algoperf

WORKLOADS = "criteo1tb", "finewebedu_lm", "imagenet_vit", "ogbg"
FACTORS = np.logspace(-4, 4, 20).tolist()
COPY = """
import torch

class Copy(torch.optim.AdamW):
    def step(self):
        rates = [group["lr"] for group in self.param_groups]
        for group, rate in zip(self.param_groups, rates):
            group["lr"] = rate * {factor}
        super().step()
        for group, rate in zip(self.param_groups, rates):
            group["lr"] = rate
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiment_dir", type=Path, default=Path("experiments/controls"))
    parser.add_argument("--data_dir", default=".cache/data")
    parser.add_argument("--rng_seed", type=int, default=300, help="seeds the first comparison")
    parser.add_argument("--jobs", type=int, default=2)
    flags = vars(parser.parse_args())
    root, seeds = flags.pop("experiment_dir"), itertools.count(flags.pop("rng_seed"))
    root.mkdir(parents=True, exist_ok=True)
    verdicts: collections.Counter[str] = collections.Counter()
    for factor, seed, workload in zip(FACTORS, seeds, itertools.cycle(WORKLOADS)):
        (code := root / f"copy_{seed}.py").write_text(COPY.format(factor=factor))
        scores = algoperf.compare(
            "adamw=torch.optim.AdamW",
            f"copy={code}:Copy",
            workloads=[workload],
            rng_seed=seed,
            experiment_dir=root / f"seed_{seed}",
            gpus_per_trial=0,
            **flags,
        )
        assert scores
        (copy,) = (entry for entry in scores["submissions"] if entry["name"] == "copy")
        verdicts[copy["verdict"]] += 1
        speedup = f"{copy['speedup']:.2f}" if copy["speedup"] else "-"
        bound = copy["speedup_bound"] or ""
        print(f"{workload:<16}{factor:<10.2g}{bound:>9} {speedup:<6}{copy['verdict']}", flush=True)
    print(dict(verdicts))


if __name__ == "__main__":
    main()
