"""`algoperf conform`."""

import collections
import dataclasses
import os
from collections.abc import Sequence

from algoperf.cli import flags
from algoperf.errors import missing_extra
from algoperf.flag_fields import Group, Settings
from algoperf.rules import FRAMEWORKS

_USAGE = """
    Checks that workloads compute the same as those of the MLCommons benchmark. It runs on a CPU
    and needs no data. The exit status is 1 if a check fails.

    Usage: algoperf conform [WORKLOAD...] [flags]

    If you name no workload, it checks all of them.
"""
_WHAT = Group("What to check")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ConformSettings(Settings):
    framework: str | None = _WHAT.flag(
        None, "Checks this framework only, instead of all installed ones.", choices=FRAMEWORKS
    )
    check: Sequence[str] = _WHAT.flag((), "Runs only this check, such as figures.")


def main(arguments: Sequence[str]) -> int:
    values, names = flags.parse(_ConformSettings, arguments, _USAGE)
    settings = _ConformSettings(**values)

    from algoperf import engines
    from algoperf.conformance import suite
    from algoperf.definitions import load_definition, workload_names
    from algoperf.engines.placement import ON_THE_CPU

    for name in names:
        load_definition(name)
    os.environ.update(ON_THE_CPU)
    installed = list(filter(engines.is_installed, FRAMEWORKS))
    if not (installed or settings.framework):
        raise missing_extra("torch", "pytorch")
    outcomes: collections.Counter[str] = collections.Counter()
    for name in names or workload_names():
        for framework in [settings.framework] if settings.framework else installed:
            print(f"{name} in {framework}", flush=True)
            for found in suite.findings(name, framework, settings.check):
                print(f"  {found.outcome:8}{found.check:17}{found.detail}", flush=True)
                outcomes[found.outcome] += 1
    print(
        ", ".join(f"{outcomes[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped"))
    )
    return 1 if outcomes["failed"] else 0
