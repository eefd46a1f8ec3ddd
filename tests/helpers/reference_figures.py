"""Trims measurements of the benchmark's own code to what the conformance suite reads.

python tests/helpers/reference_figures.py FOLDER
rewrites the suite's figures from FOLDER/<workload>.json
"""

import json
import sys
from pathlib import Path

from algoperf.conformance.subject import figures_file
from algoperf.definitions import load_definition, workload_names

BASE_NAMES = {name: load_definition(name).base_name for name in workload_names()}
NAMES = list(BASE_NAMES)
BASES = sorted({BASE_NAMES[name] for name in NAMES})
OF_A_PASS = ("loss", "loss_label_smoothing_0.1", "grad_norm", "jax_grad_norm", "running_statistics")

SPEECH_FIGURES = Path(__file__).parents[1] / "assets" / "speech_figures.json"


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
        used(json.loads((folder / f"{stem}.json").read_text())) for stem in (name, BASE_NAMES[name])
    )
    is_base = name == BASE_NAMES[name]
    return as_text({key: value for key, value in own.items() if is_base or value != base.get(key)})


def speech_cases(folder):
    """The text of the file with what only the speech tests read."""
    names = [name for name in NAMES if name.startswith("librispeech")]
    measured = {name: json.loads((folder / f"{name}.json").read_text()) for name in names}
    first = measured["librispeech_conformer"]
    cases = {key: first[key] for key in ("front_end", "batch_norm", "metrics", "tolerance")}
    for name, figures in measured.items():
        parts = figures | figures["train"]
        cases[name] = {key: parts[key] for key in ("two_ranks", "batch_statistics") if key in parts}
    return as_text(without_prose(cases))


def without_prose(value):
    if not isinstance(value, dict):
        return value
    prose = ("setup", "input", "axes")
    return {key: without_prose(part) for key, part in value.items() if key not in prose}


def as_text(figures):
    lines = [
        f" {json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}"
        for key, value in figures.items()
    ]
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    for name in NAMES:
        figures_file(name).write_text(trimmed(Path(sys.argv[1]), name))
    SPEECH_FIGURES.write_text(speech_cases(Path(sys.argv[1])))
