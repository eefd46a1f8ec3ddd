"""The molecules at each scale."""

import dataclasses
from pathlib import Path

from algoperf.data.builder import Builder
from algoperf.data.store import Dataset, Reference
from algoperf.datasets import by_scale, generated
from algoperf.datasets.ogbg import layout, mini, raw_files, reference, solubility


def _unpacked(raw: Path) -> list[Path]:
    records = reference.find(raw)
    return list(records.glob("*.tfrecord-*")) if records else raw_files.unpacked(raw)


def build(builder: Builder) -> dict[str, int]:
    has_zip = (builder.raw / raw_files.ZIP.name).is_file()
    if not has_zip and (records := reference.find(builder.raw)):
        builder.discard_unused_parts()
        examples = reference.convert(records, builder.folder)
    else:
        examples = raw_files.convert(builder)
    shape = examples, layout.Molecules.mapped(builder.folder).labels.shape[1]
    builder.is_published_data = shape == (layout.PUBLISHED_EXAMPLES, layout.PUBLISHED_TASKS)
    return examples


_MOLPCBA = Dataset(
    description="437,929 molecules with 128 assays",
    credit="ogbg-molpcba, of the Open Graph Benchmark (Hu et al.) and MoleculeNet (Wu et al.); MIT",
    disk_bytes=260_000_000,
    build=build,
    sources=(raw_files.ZIP,),
    unpacked=_unpacked,
    reference=Reference(reference.find, reference.adopt),
)
DATASETS = by_scale(
    "ogbg",
    full=_MOLPCBA,
    mini=solubility.DATASET,
    qm9=mini.DATASET,
    # The reference's records would be converted again for each of a comparison's many trials.
    molpcba=dataclasses.replace(_MOLPCBA, reference=None),
    smoke=generated("100 random trees", 100_000, build, raw_files.generate),
)
