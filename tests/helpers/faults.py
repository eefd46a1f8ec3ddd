"""Real faults for a real command: SIGKILL at a chosen moment, and a disk that fills."""

import contextlib
import functools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from support import environment, is_running, wait_until

_PATIENCE_SEC = 300
# The mount is private to the command, and needs no privilege.
_UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]
_ON_A_SMALL_DISK = """
set -e
folder=$1 room=$2
shift 2
mount -t tmpfs tmpfs "$folder"
cp -a "$folder.kept/." "$folder"
mount -o "remount,size=$(($(df -k --output=used "$folder" | tail -1) + room))k" "$folder"
"$@" || status=$?
rm -r "$folder.kept"
cp -a "$folder" "$folder.kept"
exit "${status:-0}"
"""


def sizes(folder):
    """Of the files that are there now, while a process may be changing them."""
    found = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                found[f"{parent}/{name}"] = os.stat(f"{parent}/{name}").st_size
    return found


def family(pid):
    members = [pid]
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            members += [each for child in path.read_text().split() for each in family(int(child))]
    return members


def watch(command, folder, is_the_moment=lambda changes, files: False, victims=list):
    """Runs it until the moment, and kills those of its processes that `victims` picks.

    Returns whether that came to pass, and how often the folder was seen to change.
    """
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, env=environment(), stdout=output, stderr=output)
        changes, files, deadline = 0, sizes(folder), time.monotonic() + _PATIENCE_SEC
        while process.poll() is None and not is_the_moment(changes, files):
            assert time.monotonic() < deadline or _kill(family(process.pid)), "It hangs"
            time.sleep(0.002)
            changes += files != (files := sizes(folder))
        members = family(process.pid) if process.poll() is None else []
        _kill(victims(members) if members else [])
        status = process.wait(_PATIENCE_SEC)
        wait_until(lambda: not any(map(is_running, members)), 60)
        output.seek(0)
        assert members or status == 0, output.read()
        return status != 0, changes


def _kill(pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@functools.cache
def can_mount():
    command = [*_UNSHARE, "mount", "-t", "tmpfs", "tmpfs", tempfile.gettempdir()]
    return shutil.which("unshare") and not subprocess.run(command, capture_output=True).returncode


def on_a_small_disk(command, folder, free_kib):
    """Runs it to its end with only so much room in `folder`, which keeps what it wrote."""
    folder.mkdir(exist_ok=True)
    kept = folder.rename(f"{folder}.kept")
    folder.mkdir()
    finished = subprocess.run(
        [*_UNSHARE, "sh", "-c", _ON_A_SMALL_DISK, "sh", folder, str(free_kib), *command],
        env=environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=_PATIENCE_SEC,
    )
    kept.replace(folder)
    return finished
