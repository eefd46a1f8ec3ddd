"""The parts of a user's small classifier, in both frameworks, and how tests train it."""

import pytest
from own_files import flax_model, pytorch_model, write_workload
from support import curve, final_arrays, smoke_flags

import algoperf

ROWS = """
def rows(split):
    generator = np.random.default_rng(len(split))
    return [(generator.integers(1, 20, size=4), int(generator.integers(3))) for _ in range(37)]
"""
PAIRS = ROWS + "dataset = rows"
DICTS = (
    ROWS
    + """
def dataset(split):
    return [{"text": "a", "ids": x.tolist(), "idx": 7, "labels": y} for x, y in rows(split)]
"""
)
ENTROPY = {
    "pytorch": "def entropy(x, y): return F.cross_entropy(x.movedim(-1, 1), y, reduction='none')",
    "jax": "entropy = optax.softmax_cross_entropy_with_integer_labels",
}
ACCURACY = "def accuracy(x, y): return {'accuracy': (x.argmax(-1) == y).mean()}"
PLAIN = "loss, metrics = entropy, accuracy"


def classifier(framework, arguments="x", returned="logits", prelude=""):
    if framework == "jax":
        body = f"{prelude}\nlogits = nn.Dense(3)(nn.Embed(20, 5)(x).mean(1))\nreturn {returned}"
        return flax_model(body).replace("self, x,", f"self, {arguments},")
    layers = "self.table, self.head = nn.Embedding(20, 5), nn.Linear(5, 3)"
    body = f"{prelude}\nlogits = self.head(self.table(x).mean(1))\nreturn {returned}"
    return pytorch_model(layers, body).replace("self, x)", f"self, {arguments})")


SENTENCES = """
def dataset(split):
    generator = np.random.default_rng(len(split))
    return [generator.integers(1, 20, size=generator.integers(2, 7)) for _ in range(37)]

def padded(items, length):
    x = np.stack([np.pad(item, (0, length - len(item))) for item in items])
    return x, np.where(x > 0, x % 3, -100)

def loss(outputs, targets):
    return entropy(outputs, targets.clip(0)), targets >= 0

def metrics(outputs, targets, weights):
    return {"accuracy": np.average(outputs.argmax(-1) == targets, weights=weights)}
"""
TAGGERS = {
    "pytorch": "def model(): return nn.Sequential(nn.Embedding(20, 5), nn.Linear(5, 3))",
    "jax": "def model(): return nn.Sequential([nn.Embed(20, 5), nn.Dense(3)])",
}
TO_SIX = "def collate(items): return padded(items, 6)"
SORTING = """
def collate(items):
    items = sorted(items, key=len, reverse=True)
    return padded(items, len(items[0]))
"""


def write_classifier(folder, framework, *code, fields="", **more):
    """Writes a workload from parts of code, and returns the flags that train it."""
    parts = ENTROPY[framework], ACCURACY, *code
    path = write_workload(
        folder, framework, *parts, fields=fields, loss_type="SOFTMAX_CROSS_ENTROPY"
    )
    own = {"framework": framework, "workload": path, "optimizer": "adamw", "overwrite": True}
    return smoke_flags(folder) | own | {"tuning_search_space": "none", "hparams": "lr=0.05"} | more


def trained(flags):
    (result,) = algoperf.run(**flags)
    assert result.error is None, result.error
    return curve(result.folder)


def assert_resumes_exactly(flags):
    (whole,) = algoperf.run(**flags)
    expected = curve(whole.folder), final_arrays(whole.folder)
    algoperf.run(**flags, max_global_steps=8)
    (resumed,) = algoperf.run(**flags | {"overwrite": False}, resume_last_run=True)
    assert (curve(resumed.folder), final_arrays(resumed.folder)) == expected
    return expected[0]


def assert_alike(actual, expected):
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours == pytest.approx(theirs, rel=1e-4)
