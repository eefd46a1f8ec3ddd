"""Defines when two trials are the same experiment, for resuming, comparing and scoring.

An identity is a part of a trial's meta data. A field is compared only if both records state it, so
the records of earlier releases need no rewriting. Limits on a run's length do not belong to it.
"""

import enum
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

Record: TypeAlias = Mapping[str, Any]


class Kind(enum.Enum):
    TASK = enum.auto()
    """What is learnt, from which data, and under which rules."""
    SETTING = enum.auto()
    CODE = enum.auto()
    """The user's code, and the installed packages."""
    RELEASE = enum.auto()
    """The harness and the bundled algorithms."""


_FIELDS = {
    Kind.TASK: ("workload", "scale", "rules", "overrides", "tuning_ruleset", "data_fingerprint"),
    Kind.SETTING: (
        *("framework", "run_seed", "fixed_hyperparameters", "batch_size", "precision"),
        *("micro_batches", "torch_compile", "submission_aids", "count_passes", "skip_evals"),
    ),
    Kind.CODE: ("submission", "submission_sha256", "code", "workload_code", "packages"),
    Kind.RELEASE: ("algoperf_version", "algoperf_sha256"),
}
_KINDS = {name: kind for kind, names in _FIELDS.items() for name in names}
# These list the code that was loaded. Two trials may differ in what they have imported so far.
LOADED = ("code", "workload_code", "packages")
# These fields say where the code lies, and nothing about the workload.
_LOCATIONS = ("workload.code", "workload.source")
# A definition trains alike with these fields and without them.
_OPTIONAL = ("workload.gpu.", "workload.width")
# Earlier digests of bundled algorithms whose files have changed, but not their updates.
_RENEWED_DIGESTS = {
    # NAdamW, in PyTorch and in JAX.
    "20d090efbaa7e4b915462663a5d71a305a9108b8bef2faf699b6912c138e45b0": (
        "83eb1cddd113f3fcd5577a1ea3b5c8d6beb191b4dfb448d5b3951117fbc0eb48"
    ),
    "a4f8bb3a96252e116c7d88737185b8e1ec5f87856f53e44944c5affecbedf9ac": (
        "0fcfbb5f8e1732d012b8e39ccbb8fda612286c36b2904db77389048cae157887"
    ),
    # Muon.
    "addec513aaed8bd76bf4c2da2721de113b82152ef2140ff734199873006ad1f4": (
        "ceb4929dd19f800d13033f41b8417f78a4165061146e06c8e187bd7af199b002"
    ),
    "d26a89ee07a4fe1e8e39841d16fd8e463b7ece13329879951195af7ff6d34300": (
        "c1bdab00e79558da76067f11801ab352d527c472fb0c459f1dc1e64cf1718e14"
    ),
    # The template.
    "013b73a07faf6d657b5b4d0418f4612027228eee58fd41df56e3d72b8120f142": (
        "1255ceac699e52420c5f76c5d058530ed2ef8ea6d4b39fcff24c666a13e502bf"
    ),
    "626c6aa316b66c0ee489682e28634b44b5bd4e6f529c9e7db04362499813b5cb": (
        "a434c3139dad53c730cc798dc03d685ab21af9c5768f7505ac2071dcb6914e51"
    ),
}


class Difference(NamedTuple):
    kind: Kind
    field: str
    before: Any
    after: Any
    item: str = ""
    """A file or package, for the fields that list them."""

    @property
    def subject(self) -> str:
        return self.item or self.field

    def as_json(self) -> dict[str, Any]:
        values = {"before": self.before, "after": self.after}
        return {"kind": self.kind.name.lower(), "subject": self.subject, **values}

    def __str__(self) -> str:
        return f"{self.subject} was {_shown(self.before)}, and is now {_shown(self.after)}"


def identity_of(record: Record) -> dict[str, Any]:
    """Returns the fields of the identity, in the types that reading them from JSON gives."""
    identity = {name: record[name] for name in record if _kind(name) or name == "bundled"}
    if "algoperf_version" in identity:
        identity.setdefault("algoperf_sha256", "not recorded")
    if digest := identity.get("submission_sha256"):
        identity["submission_sha256"] = _RENEWED_DIGESTS.get(str(digest), digest)
    return json.loads(json.dumps(identity, default=repr))


def differences(before: Record, after: Record) -> list[Difference]:
    before, after = identity_of(before), identity_of(after)
    # The first release did not record `bundled`, so the other record decides.
    is_bundled = all(record.get("bundled", True) for record in (before, after))
    is_bundled &= before.get("submission") == after.get("submission")
    found: list[Difference] = []
    for field in (name for name in after if name in before and before[name] != after[name]):
        kind = Kind.RELEASE if is_bundled and field == "submission_sha256" else _kind(field)
        if kind and field in LOADED:
            found += _by_item(kind, field, before[field], after[field])
        elif kind:
            found.append(Difference(kind, field, before[field], after[field]))
    if before.get("submission_sha256") == after.get("submission_sha256"):  # A rename is no change.
        found = [change for change in found if change.field != "submission"]
    if any(change.field == "workload_code" for change in found):
        # The data's fingerprint covers the workload's code, so it would repeat this change.
        found = [change for change in found if change.field != "data_fingerprint"]
    return found


def unshared_fields(before: Record, after: Record) -> list[Difference]:
    """The fields that only one of two definitions has. Below full scale, that is a change too."""
    scales = {record.get("workload.scale", "full") for record in (before, after)}
    return [
        Difference(Kind.TASK, name, before.get(name), after.get(name))
        for name in sorted(() if "full" in scales else before.keys() ^ after.keys())
        if name.startswith("workload.") and not name.startswith(_OPTIONAL)
    ]


def listed(found: Sequence[Difference], most: int = 8) -> str:
    """Lists one difference a line. If files are named, the submission's digest is left out."""
    if any(change.field == "code" for change in found):
        found = [change for change in found if change.field != "submission_sha256"]
    lines = list(dict.fromkeys(map(str, found)))
    rest = [f"... and {len(lines) - most} more"] if len(lines) > most else []
    return "".join(f"\n  {line}" for line in (*lines[:most], *rest))


def _kind(field: str) -> Kind | None:
    if field.startswith("workload."):
        return None if field in _LOCATIONS else Kind.TASK
    return _KINDS.get(field)


def _by_item(kind: Kind, field: str, before: Any, after: Any) -> Iterator[Difference]:
    if isinstance(before, dict) and isinstance(after, dict):
        for item in (name for name in after if before.get(name, after[name]) != after[name]):
            yield Difference(kind, field, before[item], after[item], item)


def _shown(value: Any) -> str:
    if value is None:
        return "none"
    is_digest = isinstance(value, str) and len(value) == 64 and value.isalnum()
    return value[:12] if is_digest else str(value)
