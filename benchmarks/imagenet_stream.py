"""The ImageNet training stream over a DataLoader that does the same Pillow work; and its memory.

    python benchmarks/imagenet_stream.py [--workload=imagenet_resnet|imagenet_vit]

The photographs are generated JPEG files of ImageNet's usual size, in class folders. Each side is
held to as many cores as it has workers, its main process included. It needs Linux.
"""

import argparse
import io
import itertools
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import ratios
from PIL import Image

from algoperf import workloads
from algoperf.data import store, stream
from algoperf.datasets.imagenet import listings
from algoperf.definitions import load_definition
from algoperf.workloads.imagenet.crops import Cropping

BATCH = 64
BATCHES = 10
WARM_UP = 6
TURNS = 3
CLASSES = 100
PHOTOGRAPHS = 12_800
DISTINCT = 32


def write_photographs(folder: Path, count: int) -> Path:
    """Links to a few files, of about 110 kB each."""
    generator = np.random.default_rng(0)
    folder.mkdir()
    for number in range(DISTINCT):
        coarse = Image.fromarray(generator.integers(256, size=(150, 200, 3), dtype=np.uint8))
        coarse.resize((500, 375)).save(file := io.BytesIO(), "JPEG", quality=85)
        (folder / f"{number}.jpg").write_bytes(file.getvalue())
    for split, total in (("train", count), ("val", 1)):
        for number in range(total):
            path = (
                folder / split / f"n{number % CLASSES:08}" / f"n{number % CLASSES:08}_{number}.JPEG"
            )
            path.parent.mkdir(parents=True, exist_ok=True)
            path.hardlink_to(folder / f"{number % DISTINCT}.jpg")
    return folder


def our_batches(name: str, folder: Path, workers: int) -> Iterator[Any]:
    import torch

    definition = load_definition(name, overrides={"data.decoders": workers})
    prepared = store.open_prepared(workloads.dataset_of(definition), folder)
    batches = workloads.open_data(definition, prepared).train_batches(BATCH, 0, stream.Shard())
    lay_out = workloads.build_workload(definition, "pytorch").lay_out
    return stream.InputQueue(
        lambda position: lay_out(batches(position)),
        lambda batch: {key: torch.from_numpy(array) for key, array in batch.items()},
        definition.data.workers,
    )


def loader_batches(name: str, folder: Path, workers: int) -> Iterator[Any]:
    import torch

    definition = load_definition(name)
    cropping = Cropping(*(definition.data[field] for field in Cropping._fields))
    paths, generator = sorted(folder.glob("train/*/*")), np.random.default_rng(0)
    mean, stddev = (
        torch.tensor(definition[x])[:, None, None] for x in ("train_mean", "train_stddev")
    )

    class Photographs(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return len(paths)

        def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
            with Image.open(paths[index]) as image:
                pixels = np.array(cropping.augmented(image.convert("RGB"), generator))
            planes = torch.from_numpy(pixels).permute(2, 0, 1).contiguous()
            return planes.float().sub_(mean).div_(stddev), int(paths[index].parent.name[1:])

    for images, labels in torch.utils.data.DataLoader(
        Photographs(), BATCH, True, num_workers=workers
    ):
        if alpha := definition.data.mixup_alpha:
            weight = generator.beta(alpha, alpha)
            shares = torch.nn.functional.one_hot(labels, definition.model.classes).float()
            images, labels = (x.lerp_(x.roll(1, 0), weight) for x in (images, shares))
        yield images, labels


def images_per_second(batches: Iterator[Any]) -> float:
    moments = [time.perf_counter() for _ in itertools.islice(batches, WARM_UP + BATCHES)]
    return BATCHES * BATCH / (moments[-1] - moments[WARM_UP - 1])


def peak_megabytes(name: str, folder: Path) -> float:
    """Of this process and its decoder, with one batch under way, so that the peak repeats."""
    definition = load_definition(name, overrides={"data.decoders": 1})
    prepared = store.open_prepared(workloads.dataset_of(definition), folder)
    batches = workloads.open_data(definition, prepared).train_batches(BATCH, 0, stream.Shard())
    for position in range(WARM_UP):
        batches(position)
    children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    reports = (Path(f"/proc/{pid}/status").read_text() for pid in ("self", *children))
    return sum(int(report.partition("VmHWM:")[2].split()[0]) for report in reports) * 1024 / 1e6


def show_speed(name: str, folder: Path) -> None:
    import torch

    torch.set_num_threads(1)
    cores = sorted(os.sched_getaffinity(0))
    for workers in (2**power for power in range(len(cores).bit_length())):
        os.sched_setaffinity(0, cores[:workers])
        turns = [
            [
                images_per_second(side(name, folder, workers))
                for side in (our_batches, loader_batches)
            ]
            for _ in range(TURNS)
        ]
        label = f"The {name} stream on {workers} core(s), over a DataLoader"
        ratios.show(label, turns, "images a second", "at least 1x")
    os.sched_setaffinity(0, cores)


def megabytes_alone(name: str, folder: Path) -> float:
    listings.read(folder, "train")  # Later runs find the list in the cache.
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        return fresh.apply(peak_megabytes, (name, folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", default="imagenet_resnet")
    name = parser.parse_args().workload
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        small = write_photographs(Path(scratch, "small"), PHOTOGRAPHS)
        show_speed(name, small)
        large = write_photographs(Path(scratch, "large"), 10 * PHOTOGRAPHS)
        pair = [megabytes_alone(name, folder) for folder in (large, small)]
        ratios.show("Its memory with ten times the photographs", [pair], "MB", "1x")


if __name__ == "__main__":
    main()
