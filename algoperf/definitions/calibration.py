"""Whether a mini definition is still the one that its target was measured on."""

import hashlib
import json
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from algoperf import files
from algoperf.definitions.fields import leaves

FIELD = "calibration"
_NOT_SEALED = (FIELD, "code", "rules", "gpu", "width")


def is_calibrated(definition: ConfigDict) -> bool:
    is_bundled_variant = definition.name != definition.base_name and "own" not in definition
    return not is_bundled_variant and definition.get(FIELD) == seal(definition)


def seal(definition: ConfigDict, **changes: Any) -> str:
    """A digest of the definition's fields and of a user's code, which any edit changes."""
    fields = dict(leaves(definition.to_dict() | changes))
    facts = {
        name: float(value) if type(value) is int else value
        for name, value in fields.items()
        if name.partition(".")[0] not in _NOT_SEALED
    }
    if "source" in definition:
        facts["source"] = files.read_text(Path(definition.source))
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:12]
