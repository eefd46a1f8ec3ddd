"""Lists this host's NVIDIA GPUs, and explains why a framework may not see them."""

import os
import shutil
import subprocess
from pathlib import Path

# The kernel lists the GPUs here even if nvidia-smi fails, or a container was given none.
KERNEL_FOLDER = Path("/proc/driver/nvidia")
_OLDEST_DRIVERS = {12: 525, 13: 580}


def visible() -> list[str]:
    """The GPUs that a trial may use, as CUDA_VISIBLE_DEVICES names them."""
    chosen = _chosen()
    return query("uuid") if chosen is None else chosen


def are_present() -> bool:
    """Whether the host has GPUs that the user has not hidden, usable or not."""
    return _chosen() != [] and bool(any(KERNEL_FOLDER.glob("gpus/*")) or query("uuid"))


def driver_version() -> str | None:
    return next(iter(query("driver_version")), None)


def why_unlisted() -> str:
    if shutil.which("nvidia-smi"):
        return "nvidia-smi lists none: the driver may need a reboot, or this job was given no GPU."
    return "There is no nvidia-smi. A container needs `docker run --gpus all`."


def why_unseen(package: str, cuda: str | None) -> str:
    """`cuda` is the version that the package was built for."""
    if not (driver := driver_version()):
        return why_unlisted()
    build = "jax[cuda12]" if "jax" in package.lower() else "torch~=2.9.0"
    cure = f"PyPI has a build for CUDA 12: pip install --force-reinstall '{build}'."
    if not cuda:
        return f"{package} is installed without CUDA. {cure}"
    major = int(cuda.partition(".")[0])
    if int(driver.partition(".")[0]) < _OLDEST_DRIVERS.get(major, 0):
        return (
            f"{package} is built for CUDA {major}, which needs driver {_OLDEST_DRIVERS[major]} or "
            f"later, and this is driver {driver}. {cure}"
        )
    return (
        f"{package} is built for CUDA {major}, and the driver is {driver}. Check "
        "CUDA_VISIBLE_DEVICES, and that only one version of the CUDA libraries is installed."
    )


def _chosen() -> list[str] | None:
    names = os.environ.get("CUDA_VISIBLE_DEVICES")
    return None if names is None else [name for name in names.split(",") if name not in ("", "-1")]


def query(field: str) -> list[str]:
    """The value of `field` for each GPU that nvidia-smi lists."""
    if not (program := shutil.which("nvidia-smi")):
        return []
    command = [program, f"--query-gpu={field}", "--format=csv,noheader"]
    listing = subprocess.run(command, capture_output=True, text=True, check=False)
    return [] if listing.returncode else listing.stdout.splitlines()
