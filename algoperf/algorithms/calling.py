"""How an optimizer is built and called, where that differs from `torch.optim.AdamW`'s way."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from algoperf.algorithms import values
from algoperf.errors import require_choice

AUTO = "auto"
PARAM_FORMS = {
    "pytorch": (AUTO, "all", "named", "no_scalars", "matrices", "groups"),
    "jax": (AUTO, "all", "matrices", "fast_and_slow"),
}
USUAL = {"param_form": "all", "closure": "none", "create_graph": False, "process_group": False}
"""The fields that a probe decides, each with the value that suits `torch.optim.AdamW`."""
SPLIT_FORMS = ("matrices", "groups")
"""With these forms, AdamW trains every parameter that is not a hidden matrix."""


class Calling(NamedTuple):
    """Each field is a documented hyperparameter. A probe replaces `auto` by what works."""

    param_form: str = AUTO
    closure: str = AUTO
    create_graph: Any = AUTO
    process_group: Any = AUTO
    adamw_lr: Any = AUTO

    def checked(self, framework: str) -> "Calling":
        require_choice("param_form", self.param_form, PARAM_FORMS[framework])
        examples = {"create_graph": False, "process_group": False, "adamw_lr": 0.0}
        asked = {name: value for name in examples if (value := getattr(self, name)) != AUTO}
        typed = {name: values.read(name, value, examples[name]) for name, value in asked.items()}
        return self._replace(**typed)

    def settled(self, decisions: Iterable[tuple[str, Any]]) -> "Calling":
        open_fields = [name for name in USUAL if getattr(self, name) == AUTO]
        return self._replace(**{name: value for name, value in decisions if name in open_fields})
