"""How much dearer than the baseline's a step may be, before an algorithm's gain is gone.

That is the speed-up in steps. It needs no correction for two passes a step or for another batch
size, since those are part of what the whole step costs.
"""

import shlex
from collections.abc import Iterator

from algoperf.scoring.notes import shareable
from algoperf.scoring.tables import INTERVAL, factor
from algoperf.scoring.tuned import sentences
from algoperf.scoring.tuned.findings import Entry, Findings
from algoperf.scoring.tuned.paired import Speedup

_FLAGS_OF_COST = ("--hparams=", "--rules=", "--precision=", "--workloads=")
_SAME_WORK = 0.05


def of(entry: Entry) -> Speedup | None:
    return entry.speedups["steps"]


def paragraphs(findings: Findings) -> Iterator[str]:
    found = [sentence(entry, findings.baseline.name) for entry in findings.rivals]
    if any(found):
        yield from filter(None, found)
        yield f"To measure what the steps cost at full size, run: {cost_command(findings)}"


def sentence(entry: Entry, baseline: str) -> str | None:
    if not (found := of(entry)):
        return None
    span = f" ({INTERVAL} {sentences.interval(found)})" if found.interval else ""
    if found.bound:
        meaning = "a missed target only bounds it"
    elif found.value > 1:
        meaning = (
            f"it saves time until its whole step takes that many times as long as {baseline}'s"
        )
        if not found.interval or found.interval[0] <= 1:
            meaning += ", but it may have no gain in steps at all"
    else:
        meaning = f"it needs no fewer steps than {baseline}, so only a cheaper step would save time"
    text = f"The break-even of {entry.name} is {sentences.figure(found)}{span}: {meaning}."
    in_examples = entry.speedups["examples"]
    if in_examples and abs((work := found.value / in_examples.value) - 1) > _SAME_WORK:
        text += f" Its step puts {factor(work)} as many examples through the model."
    return text


def cost_command(findings: Findings) -> str:
    """The comparison's own command, with the flags that bear on a full-size step."""
    words = shlex.split(findings.manifest.command)[2:]
    kept = [word for word in words if not word.startswith("--") or word.startswith(_FLAGS_OF_COST)]
    if not any(word.startswith("--workloads=") for word in kept):
        kept.append(f"--workloads={','.join(findings.pool.workloads)}")
    kept += [f"--framework={trial.place.framework}" for trial in findings.pool.trials[:1]]
    return shareable(shlex.join(["algoperf", "cost", *kept]), findings.pool.root)
