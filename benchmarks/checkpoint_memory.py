"""The host memory that saving a checkpoint takes, against the size of the state.

    python benchmarks/checkpoint_memory.py pytorch|jax [--workload=criteo1tb] [--ranks=1,4]

The state is the full-size model's weights and two moments. On several ranks each has a share of the
moments, which is the costly case, since those must travel to the rank that writes. It needs Linux.
"""

import argparse
import importlib
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from algoperf import engines, workloads
from algoperf.checkpoint.checkpoints import Checkpoints
from algoperf.checkpoint.codecs import of_engine
from algoperf.checkpoint.snapshot import Snapshotter
from algoperf.definitions import load_definition
from algoperf.engines import placement
from algoperf.engines.base import map_leaves
from algoperf.processes import launcher
from algoperf.rules import FRAMEWORKS


def resident(field: str) -> int:
    match = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert match
    return 1024 * int(match[1])


def measure(framework: str, name: str) -> None:
    engine = engines.start_engine(framework, placement.Request(engine="cpu"))
    sizes: list[int] = []
    shapes = workloads.build_workload(load_definition(name), framework).param_shapes
    map_leaves(lambda shape: sizes.append(int(np.prod(shape.shape_tuple))), shapes)

    def arrays(kind: int, shares: int) -> list[Any]:
        """No two are equal, or the checkpoint would hold only one of them."""
        full = importlib.import_module("jax.numpy" if framework == "jax" else "torch").full
        return [full((-(-size // shares),), 1e3 * kind + index) for index, size in enumerate(sizes)]

    moments = [arrays(1 + 2 * engine.rank + each, engine.world_size) for each in range(2)]
    state = {"params": arrays(0, 1), "optimizer_state": moments}
    engine.wait()
    with tempfile.TemporaryDirectory() as folder:
        checkpoints = Checkpoints(
            Path(folder), engine, Snapshotter(state, of_engine(engine.backend))
        )
        Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
        before = resident("VmRSS")
        checkpoints.save(1, {}, state, keep=1)
        extra, size = sum(engine.gather(resident("VmHWM") - before)), 3 * 4 * sum(sizes)
    if engine.is_main:
        print(
            f"Saving {name} in {framework} on {engine.world_size} ranks: {1 + extra / size:.2f}x "
            f"the state (goal 1.25x); {extra / 2**30:.2f} GiB in all beside its {size / 2**30:.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=FRAMEWORKS)
    parser.add_argument("--workload", default="criteo1tb")
    parser.add_argument("--ranks", default="1,4")
    options = parser.parse_args()
    if placement.is_launched():
        measure(options.framework, options.workload)
        return
    for ranks in map(int, options.ranks.split(",")):
        job = launcher.Job(workers=ranks)
        launcher.launch(job, sys.argv)


if __name__ == "__main__":
    main()
