"""Writes a user's own workload."""

import textwrap

DEFINITION = """\
code: net.py
framework: {framework}
loss_type: {loss_type}
target_metric_name: loss
higher_is_better: false
validation_target_value: -1
batch_size: 8
step_hint: 50
max_allowed_runtime_sec: 60
"""
IMPORTS = {
    "pytorch": "import torch, torch as xp; from torch import nn; import torch.nn.functional as F",
    "jax": "import jax, optax, jax.numpy as xp; from flax import linen as nn",
}


def write_workload(folder, framework, *code, fields="", loss_type="MEAN_SQUARED_ERROR"):
    parts = ["import numpy as np", IMPORTS[framework], *map(textwrap.dedent, code)]
    (folder / "net.py").write_text("\n".join(parts))
    definition = DEFINITION.format(framework=framework, loss_type=loss_type)
    (folder / "tiny.yaml").write_text(definition + fields)
    return folder / "tiny.yaml"


def _body(statements):
    return textwrap.indent(textwrap.dedent(statements).strip("\n"), " " * 8)


def pytorch_model(layers, forward):
    return (
        "class model(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        f"{_body(layers)}\n    def forward(self, x):\n{_body(forward)}\n"
    )


def flax_model(call, arguments="", name="model", field=""):
    return (
        f"class {name}(nn.Module):\n    {field}\n    @nn.compact\n"
        f"    def __call__(self, x, {arguments}):\n{_body(call)}\n"
    )
