"""The functions in the user's Python file."""

import functools
import hashlib
import inspect
import itertools
import sys
import types
from collections.abc import Callable, Mapping, Sized
from pathlib import Path
from typing import Any

from algoperf import files
from algoperf.definitions import Definition
from algoperf.errors import InputError
from algoperf.workloads.own import streams

_MODULE_NAME = "algoperf_own_workload"
_COUNTED = ("train", "eval_train", "validation", "test")
_MOST_UNCOUNTED = 100_000
_FORMS = {
    "model": "model(**the definition's model fields)",
    "loss": "loss(outputs, targets)",
    "dataset": "dataset(split, **the definition's data fields)",
    "metrics": "metrics(outputs, targets)",
    "collate": "collate(items)",
}
_OFFERED = {"model": ["rngs"], "loss": ["label_smoothing", "training"], "metrics": ["weights"]}


class Source:
    has_columns = False
    """Whether an item is a dict, not a pair. It is known once a batch has been made."""

    def __init__(self, definition: Definition) -> None:
        self.path = Path(definition.source)
        text = files.read_text(self.path)
        self.sha256 = hashlib.sha256(text.encode()).hexdigest()
        # The folder goes last on the path, so that a file called jax.py cannot hide JAX.
        if (folder := str(self.path.parent)) not in sys.path:
            sys.path.append(folder)
        self.module = sys.modules[_MODULE_NAME] = types.ModuleType(_MODULE_NAME)
        self.module.__file__ = str(self.path)
        exec(compile(text, self.path, "exec"), vars(self.module))
        self.definition = definition
        data = {name: value for name, value in definition.data.items() if name != "workers"}
        self.model = self._function("model", 0, dict(definition.model))
        # The signature of an nnx class is its metaclass's, which names nothing.
        make = self.module.model
        self.takes_rngs = bool(accepted(make.__init__ if inspect.isclass(make) else make, rngs=0))
        self.loss = self._function("loss", 2)
        self.new_dataset = self._function("dataset", 1, data)
        self.dataset = functools.cache(self.new_dataset)
        self.items = functools.cache(self._items)
        self.collate = self._function("collate", 1) if hasattr(self.module, "collate") else None
        self.metrics = self._function("metrics", 2) if hasattr(self.module, "metrics") else None

    def _items(self, split: str) -> Any:
        """The split's items, by index. For a stream, these are only the items that evals use."""
        if not streams.is_stream(dataset := self.dataset(split)):
            return dataset
        if getattr(dataset, "batch_sampler", None) is not None:
            raise InputError(
                f"{self.path}: dataset({split!r}) is a loader of batches, but the harness makes "
                "those. Return its `.dataset`, and name any collate_fn `collate`."
            )
        counts = {name: self.definition[f"num_{name}_examples"] for name in _COUNTED}
        count = counts[split] or (len(dataset) if isinstance(dataset, Sized) else None)
        if split == "train":
            sample = counts["eval_train"] or counts["validation"] or len(self.items("validation"))
            count = min(sample, count or sample)
        with streams.generators_kept(seed=0):
            items = list(itertools.islice(dataset, count or _MOST_UNCOUNTED))
        if not count and len(items) == _MOST_UNCOUNTED:
            raise InputError(
                f"{self.path}: dataset({split!r}) has not ended after {len(items):,} examples. Say "
                f"how many an eval takes, as num_{split}_examples."
            )
        return items

    def _function(
        self, name: str, positions: int, keywords: Mapping[str, Any] | None = None
    ) -> Callable[..., Any]:
        function = getattr(self.module, name, None)
        if not callable(function):
            raise InputError(f"{self.path} lacks the function {_FORMS[name]}.")
        offered = accepted(function, **dict.fromkeys(_OFFERED.get(name, ())))
        try:
            inspect.signature(function).bind(*[None] * positions, **offered, **keywords or {})
        except TypeError as error:
            raise InputError(
                f"{self.path}: {name} cannot be called as {_FORMS[name]} ({error})."
            ) from None
        return functools.partial(function, **keywords or {})


_latest: list[Source] = []


def source_of(definition: Definition) -> Source:
    """A run's trials share one definition, so the file runs and the data loads only once."""
    if not (_latest and _latest[0].definition is definition):
        _latest[:] = [Source(definition)]
    return _latest[0]


def accepted(function: Callable[..., Any], **offered: Any) -> dict[str, Any]:
    """Those of the offered arguments that the function names."""
    names = inspect.signature(function).parameters
    return {name: value for name, value in offered.items() if name in names}
