"""Copies of the measurements for TensorBoard and Weights & Biases."""

import contextlib
import importlib.util
import struct
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import google_crc32c

from algoperf import files
from algoperf.errors import missing_extra
from algoperf.runlog.measurements import Row

_EVENTS = "events.out.tfevents"
_FLOAT32_MAX = 3.4028234e38


def _numbers(row: Row) -> dict[str, float]:
    numbers = {}
    for name, value in row.items():
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            numbers[name] = float(value)
    return numbers


class TensorBoard:
    """Encodes scalar events itself, because tensorboardX imports PyTorch even in a JAX run."""

    def __init__(self, folder: Path) -> None:
        # A resumed trial writes its rows again, less those after the checkpoint.
        for earlier in folder.glob(f"{_EVENTS}.*.algoperf"):
            earlier.unlink()
        self._path = folder / f"{_EVENTS}.{int(time.time())}.algoperf"
        self._append([_field(3, b"brain.Event:2")])

    def write(self, rows: Iterable[Row]) -> None:
        self._append(map(_scalars_event, rows))

    def close(self) -> None:
        pass

    def _append(self, events: Iterable[bytes]) -> None:
        with files.storing(self._path), self._path.open("ab") as file:
            for event in events:
                stamped = b"\x09" + struct.pack("<d", time.time()) + event
                length = struct.pack("<Q", len(stamped))
                file.write(length + _masked_crc(length) + stamped + _masked_crc(stamped))


def _scalars_event(row: Row) -> bytes:
    """The protocol buffer Event{step = 2, summary = 5 {value = 1 {tag = 1, simple_value = 2}}}."""
    numbers = _numbers(row)
    step = int(numbers.pop("global_step", 0))
    values = (
        _field(1, _field(1, name.encode(errors="replace")) + b"\x15" + _float32(value))
        for name, value in numbers.items()
    )
    return b"\x10" + _varint(step % 2**64) + _field(5, b"".join(values))


def _float32(value: float) -> bytes:
    return struct.pack("<f", value * float("inf") if abs(value) > _FLOAT32_MAX else value)


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _masked_crc(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def require_wandb() -> None:
    # A folder of logs called wandb would pass for the package, but has no origin.
    found = importlib.util.find_spec("wandb")
    if found is None or found.origin is None:
        raise missing_extra("wandb", "wandb")


class Wandb:
    """One W&B run for each start of a trial, holding the trial's whole history."""

    def __init__(self, folder: Path, name: str, config: dict[str, Any]) -> None:
        import wandb

        settings = wandb.Settings(console="off")
        self._run = wandb.init(dir=folder, name=name, config=config, settings=settings)
        self._run.define_metric("*", step_metric="global_step")

    def write(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self._run.log(_numbers(row))

    def close(self) -> None:
        self._run.finish()
