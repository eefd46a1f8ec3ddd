"""`algoperf conform`."""

import collections
import dataclasses
import os
from collections.abc import Sequence

from algoperf.cli import flags
from algoperf.errors import missing_extra, require_choice
from algoperf.flag_fields import setting
from algoperf.rules import FRAMEWORKS

_USAGE = """
    Usage: algoperf conform [WORKLOAD...] [flags]

    Checks on the CPU that those workloads, or all, compute what the benchmark's do. It needs no
    data. The exit status is 1 if a check fails.
"""


@dataclasses.dataclass(frozen=True)
class _ConformSettings:
    framework: str | None = setting(
        "What to check", str, None, "pytorch or jax. Without it, whichever are installed."
    )
    check: Sequence[str] = setting(
        "What to check", list, (), "One check, such as figures. Repeatable. Without it, all."
    )


def main(arguments: Sequence[str]) -> int:
    if flags.wants_help(arguments):
        print(flags.describe(_ConformSettings, _USAGE))
        return 0
    values, names = flags.parse(_ConformSettings, arguments)
    settings = _ConformSettings(**values)

    from algoperf.conformance import suite
    from algoperf.definitions import load_definition, workload_names
    from algoperf.engines.placement import ON_THE_CPU

    for name in names:
        load_definition(name)
    os.environ.update(ON_THE_CPU)
    outcomes: collections.Counter[str] = collections.Counter()
    for name in names or [each for each in workload_names() if "code" in load_definition(each)]:
        for framework in _frameworks(settings.framework):
            print(f"{name} in {framework}", flush=True)
            for found in suite.findings(name, framework, settings.check):
                print(f"  {found.outcome:8}{found.check:17}{found.detail}", flush=True)
                outcomes[found.outcome] += 1
    print(", ".join(f"{outcomes[each]} {each}" for each in ("passed", "failed", "skipped")))
    return 1 if outcomes["failed"] else 0


def _frameworks(chosen: str | None) -> list[str]:
    from algoperf import engines

    if chosen:
        require_choice("--framework", chosen, FRAMEWORKS)
        return [chosen]
    installed = list(filter(engines.is_installed, FRAMEWORKS))
    if not installed:
        raise missing_extra("torch", "pytorch")
    return installed
