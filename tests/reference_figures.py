"""Trims measurements of the benchmark's own code to what the conformance suite reads.

python tests/reference_figures.py FOLDER  rewrites the suite's figures from FOLDER/<workload>.json
"""

import json
import sys
from pathlib import Path

from algoperf.conformance.subject import FIGURES
from algoperf.conformance.table import ROWS
from algoperf.definitions import load_definition, workload_names

BASE_NAMES = {name: load_definition(name).base_name for name in workload_names()}
NAMES = [name for name, base in BASE_NAMES.items() if base in ROWS]
OF_A_PASS = ("loss", "loss_label_smoothing_0.1", "grad_norm", "jax_grad_norm", "running_statistics")


def used(measured):
    figures = {
        # MNIST's first model has PyTorch's default initialisation by accident.
        "pytorch_parameters": measured.get(
            "pytorch_parameters_second_init", measured["pytorch_parameters"]
        ),
        "pytorch_statistics": [row for row in measured["pytorch_buffers"] if ".running_" in row[0]],
        "jax_parameters": measured["jax_parameters"],
    }
    for mode in ("eval", "train"):
        found = measured[mode]
        figures[mode] = {"outputs": found.get("outputs_real_frames", found["outputs"])}
        figures[mode] |= {key: found[key] for key in OF_A_PASS if key in found}
    return figures | {key: value for key, value in measured.items() if key.startswith("tolerance")}


def trimmed(folder, name):
    """The text of one file. A variant's holds only what differs from its base's."""
    own, base = (
        used(json.loads((folder / f"{each}.json").read_text())) for each in (name, BASE_NAMES[name])
    )
    lines = [
        f" {json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}"
        for key, value in own.items()
        if name == BASE_NAMES[name] or value != base.get(key)
    ]
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    for name in NAMES:
        (FIGURES / f"{name}.json").write_text(trimmed(Path(sys.argv[1]), name))
