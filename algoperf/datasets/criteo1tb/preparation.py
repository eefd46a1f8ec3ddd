"""The click logs at each scale."""

import functools
from collections.abc import Iterator
from pathlib import Path

from absl import logging

from algoperf.data.builder import Builder, Part, stamp_of
from algoperf.data.progress import byte_progress
from algoperf.data.store import Dataset, Reference
from algoperf.datasets import by_scale, generated
from algoperf.datasets.criteo1tb import layout, mini, parsing, raw_files, reference


def build(builder: Builder) -> dict[str, int]:
    sources = raw_files.by_log(builder.raw)
    size = sum(path.stat().st_size for path in raw_files.unpacked(builder.raw))
    with byte_progress("Parsing", size) as advance:

        def blocks(paths: list[Path]) -> Iterator[tuple[bytes, Path, int]]:
            for path in paths:
                yield from ((text, path, line) for line, text in raw_files.read_blocks(path))
                advance(path.stat().st_size)

        builder.make(
            Part(name, stamp_of(paths), functools.partial(layout.write_log, blocks=blocks(paths)))
            for name, paths in sources.items()
        )
    # The folder may also hold the logs of an earlier attempt, which had other files.
    names = layout.named(builder.folder).items()
    made = [layout.PreparedLog(path, name) for path, name in names if path.name in sources]
    examples = layout.count_examples(made, builder.raw)
    builder.is_published_data = examples == layout.PUBLISHED_EXAMPLES
    if any(map(raw_files.is_parquet, sources.get(f"day_{layout.HELD_OUT_DAY}", ()))):
        builder.is_published_data = False
        logging.warning(
            "The order of the last day's rows decides which are for validation, and Parquet is not "
            "known to keep it. Results will be unofficial, unless day_23.gz lies beside the days."
        )
    return examples


DATASETS = by_scale(
    "criteo1tb",
    full=Dataset(
        description="24 days of advertisements, clicked or not",
        credit="Terabyte Click Logs, by Criteo; under Criteo's own terms",
        disk_bytes=(4 * parsing.FEATURES + 1) * sum(layout.PUBLISHED_EXAMPLES.values()),
        build=build,
        sources=(raw_files.DAYS,),
        unpacked=raw_files.unpacked,
        reference=Reference(reference.find, reference.adopt),
    ),
    mini=mini.DATASET,
    smoke=generated("275 random rows", 100_000, build, raw_files.generate),
)
