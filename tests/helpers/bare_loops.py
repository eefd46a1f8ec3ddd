"""A tiny workload that the harness and a bare loop can both train, on the same batches."""

import functools
import runpy

import numpy as np
from own_files import flax_model, pytorch_model, write_workload

from algoperf.harness import runner
from algoperf.harness.rehearsal import short_trial
from algoperf.harness.settings import RunSettings

STEPS, STEP_HINT = 10, 100
PLAIN = {"schedule": "constant", "warmup_factor": 0}
# A stream is not shuffled, so that a bare loop can read the same batches.
DATA = """
def dataset(split):
    generator = np.random.default_rng(0)
    return ((generator.integers(20, size=3), generator.normal(size=2)) for _ in range(80))

def loss(outputs, targets):
    return ((outputs - targets) ** 2).mean(1)
"""
MODELS = {
    "pytorch": pytorch_model(
        """
        self.table, self.conv = nn.Embedding(20, 4), nn.Conv1d(3, 5, 2)
        self.hidden, self.head = nn.Linear(15, 6), nn.Linear(6, 2)
        """,
        """
        torch.manual_seed(int(x.sum()))  # For optimizers that draw.
        return self.head(self.hidden(self.conv(self.table(x)).tanh().flatten(1)).tanh())
        """,
    ),
    "jax": flax_model(
        """
        x = nn.Embed(20, 4, name="table")(x).reshape(len(x), -1)
        return nn.Dense(2, name="head")(nn.tanh(nn.Dense(6, name="hidden")(x)))
        """
    ),
}


def through_the_harness(folder, optimizer, framework, point):
    """Ten steps, of which the last five are taken again after a resume."""
    workload = write_workload(folder, framework, DATA, MODELS[framework])
    settings = RunSettings(
        framework=framework,
        workload=str(workload),
        optimizer=optimizer,
        hparams=point or None,
        experiment_dir=str(folder / "logs"),
    )
    settings = short_trial.shortened(settings, 5, STEPS)
    run = functools.partial(short_trial.run, run_trials=runner.run_trials)
    whole = run(settings)
    assert whole.result.error is None and whole.result.global_step == STEPS
    assert short_trial.resume(settings, whole, 5, run)[0] is short_trial.Verdict.EXACT
    code = runpy.run_path(folder / "net.py")
    inputs, targets = map(np.stack, zip(*code["dataset"]("train"), strict=True))
    batches = zip(np.split(inputs, STEPS), np.split(np.float32(targets), STEPS), strict=True)
    return whole, code, list(batches)


def assert_ends_alike(run, weights):
    assert len(weights) == len(run.last_weights)
    for (name, ours), theirs in zip(run.last_weights.items(), weights, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-6, err_msg=name)
    assert any(
        np.abs(x - run.first_weights[name]).max() > 1e-4 for name, x in run.last_weights.items()
    )
