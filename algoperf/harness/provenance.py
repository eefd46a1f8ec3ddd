"""What a reader needs in order to judge a result: what ran, on which data and machine."""

import contextlib
import platform
import subprocess
from pathlib import Path
from typing import Any

from algoperf.data.store import Prepared
from algoperf.definitions import Definition
from algoperf.definitions.fields import leaves
from algoperf.engines.base import Engine
from algoperf.loader import loaded_code
from algoperf.loader.loaded_code import LoadedCode
from algoperf.loader.sources import SubmissionSource
from algoperf.processes.system import usable_cores
from algoperf.runlog.identity import Record
from algoperf.version import __version__
from algoperf.workloads.own.source import source_of


def describe_workload(definition: Definition, prepared: Prepared) -> dict[str, Any]:
    reasons = ["not a workload of the benchmark"] if "own" in definition else []
    if definition.scale != "full":
        reasons.append(f"{definition.scale} scale")
    if prepared.generated:
        reasons.append("generated data")
    if not prepared.expected_sources:
        reasons.append("not the published data")
    is_short = any(count < _fewest(definition, split) for split, count in prepared.examples.items())
    if is_short and definition.scale == "full":  # A small set may count its text in other lengths.
        reasons.append("fewer examples than the definition states")
    if definition.overrides:
        reasons.append("overrides of " + ", ".join(field for field, _ in definition.overrides))
    return {
        "workload": definition.name,
        "scale": definition.scale,
        "rules": definition.rules,
        "overrides": dict(definition.overrides),
        "data": "generated" if prepared.generated else "real",
        "data_fingerprint": prepared.fingerprint,
        "official": not reasons,
        "unofficial_because": reasons,
        "target_metric_name": definition.target_metric_name,
        "validation_target_value": definition.validation_target_value,
    }


def unofficial(about: dict[str, Any], reason: str) -> dict[str, Any]:
    return about | {"official": False, "unofficial_because": [*about["unofficial_because"], reason]}


def _fewest(definition: Definition, split: str) -> int:
    """The least count of examples that is official. The benchmark's own counts may disagree."""
    stated = definition[f"num_{split}_examples"] or 0  # A stream may have no known length.
    return min(stated, definition.get(f"fewest_{split}_examples", stated))


def describe_machine(engine: Engine) -> dict[str, Any]:
    return {
        "framework_version": engine.version,
        "engine": engine.name,
        "precision": engine.precision,
        "world_size": engine.world_size,
        "device_count": engine.device_count,
        "gpu_model_name": engine.gpu_names[0] if engine.gpu_names else None,
        "gpu_count": engine.device_count if engine.gpu_names else 0,
        "cpu_model_name": cpu_model_name(),
        "cpu_count": usable_cores(),
        "os_platform": platform.platform(),
        "python_version": platform.python_version(),
        **describe_release(),
    }


def devices_in_words(framework: str, engine: Engine) -> str:
    return f"Training on {device_and_software(framework, engine)}."


def device_and_software(framework: str, engine: Engine) -> str:
    if engine.gpu_names:
        devices = f"{engine.device_count} x {' and '.join(dict.fromkeys(engine.gpu_names))}"
    elif engine.name in ("xla", "tpu"):
        devices = f"{engine.device_count} x {engine.name}"
    else:
        devices = f"the CPU ({cpu_model_name()}, {usable_cores()} cores)"
    processes = f", in {engine.world_size} processes" if engine.world_size > 1 else ""
    software = f"{framework} {engine.version} in {engine.precision}"
    return f"{devices}{processes}, with {software}"


def describe_submission(source: SubmissionSource) -> dict[str, Any]:
    own = source.own_files
    commit = own and _output_of("git", "-C", str(own.folder), "rev-parse", "HEAD")
    return describe_source(source) | {"git_commit_hash": commit}


def describe_source(source: SubmissionSource) -> dict[str, Any]:
    return {
        "submission": source.name,
        "submission_sha256": source.sha256,
        "bundled": source.is_bundled,
        "submission_aids": source.legacy_needs,
    }


def describe_release() -> dict[str, Any]:
    digest = loaded_code.release_digest()
    return {"algoperf_version": __version__, "algoperf_sha256": digest}


def code_of_workload(definition: Definition) -> LoadedCode | None:
    if "source" not in definition:
        return None
    code = LoadedCode(Path(definition.source).resolve().parent)
    code.follow(source_of(definition).module)
    return code


def describe_code(framework: str, code: LoadedCode, workload: LoadedCode | None) -> dict[str, Any]:
    """Describes the code as far as it has been loaded."""
    if workload:
        workload.follow_again()
    packages = loaded_code.framework_versions(framework) | code.packages
    return {
        "code": dict(code.files),
        "workload_code": dict(workload.files) if workload else {},
        "packages": packages | (workload.packages if workload else {}),
        "code_paths": dict(code.paths),
        "workload_code_paths": dict(workload.paths) if workload else {},
    }


def code_on_disk(start: Record, folder: Path, definition: Definition) -> dict[str, Any]:
    """The current digests and versions of the files and packages that an earlier start loaded."""
    folders = {"code": folder, "workload_code": Path(definition.get("source", "")).resolve().parent}
    packages = {name: loaded_code.version_on_disk(name) for name in start.get("packages", ())}
    return {"packages": packages} | {
        field: loaded_code.files_on_disk(its_folder, start.get(f"{field}_paths", {}))
        for field, its_folder in folders.items()
    }


def workload_facts(definition: Definition) -> dict[str, Any]:
    """Every field of the definition, as `workload.<dotted name>`."""
    return dict(leaves(definition.to_dict(), "workload."))


def cpu_model_name() -> str:
    if platform.system() == "Darwin":
        return _output_of("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def _output_of(*command: str) -> str | None:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
